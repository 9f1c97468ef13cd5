"""Trains every system of the paper for the same time, and writes its Tables 2 and 3.

Run it again to resume. Copies with different --systems may share one output folder. Without files, it downloads
DSTC7's Ubuntu data.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback
from transformers.trainer_callback import ExportableState

import arm_hf
from arm_hf.data.dstc7 import download_ubuntu
from arm_hf.evaluation import figures
from arm_hf.evaluation.examples import Example, load_examples
from arm_hf.evaluation.report import table, with_interval
from arm_hf.evaluation.significance import LEVEL, METRICS, System, compare, measure_system, versus
from arm_hf.training.presets import PRESETS
from arm_hf.training.run import Options, train
from arm_hf.training.start import ENCODER
from arm_runtime.readers.files import json_records
from arm_runtime.storage import finish_save

BASELINES = ["dual-encoder", "drmm", "arc-ii", "smn", "dmn", "dmn-prf", "dam", "mrfn"]
ABLATIONS = {"arm-paper": ("arm-s", "arm-k"), "arm": ("arm-shared", "arm-no-knowledge")}
SYSTEMS: dict[str, tuple[str, dict[str, bool]]] = {
    **{preset: (preset, {}) for preset in [*BASELINES, "arm-paper", "arm-s", "arm-k", "arm"]},
    "arm-shared": ("arm", {"separate_encoders": False}),
    "arm-no-knowledge": ("arm", {"use_knowledge": False}),
}
NEED_KNOWLEDGE = ("dmn-prf", "arm-k", "arm-no-knowledge")
FILES = ("train_file", "validation_file", "test_file", "answers_file", "knowledge_file")
RECALLS = METRICS[:3]  # the paper's measures
CHECKPOINTS, VALIDATIONS = 12, 3
# `Budget` says when to validate, save and stop, so no count of steps may.
FLAGS = [
    *("--max_steps", "100000000", "--eval_steps", "100000000"),
    *("--lr_scheduler_type", "constant_with_warmup", "--warmup_steps", "30", "--disable_tqdm", "true"),
]

TRAINING_COLUMNS = (
    *("System", "Examples seen", "Dev MRR", "Still rising", "Dev R@10"),
    *("Parameters", "Without embeddings", "Latency, ms"),
)

logger = logging.getLogger("arm_hf")

Table = tuple[Sequence[str], list[list[Any]]]  # the columns' titles, and the rows


class Budget(TrainerCallback, ExportableState):
    """Ends training after `seconds` of steps, not counting validation and saving. Each checkpoint holds the count."""

    def __init__(self, seconds: float, record: Path, clock: Callable[[], float]) -> None:
        self.seconds, self.record, self.clock = seconds, record, clock
        self.progress: dict[str, Any] = {"seconds": 0.0, "examples": 0, "validations": []}

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"progress": self.progress}}

    def _count(self, model: Any, args: Any, inputs: dict[str, Any]) -> None:
        self.progress["examples"] += len(inputs["windows"])

    def _parts(self, count: int) -> int:
        """How many of `count` equal parts of the budget are spent."""
        return min(count, int(count * self.progress["seconds"] / self.seconds))

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self.progress = state.stateful_callbacks[type(self).__name__]["attributes"]["progress"]
        self.hook = model.register_forward_pre_hook(self._count, with_kwargs=True)
        self.mark = self.clock()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        saved, validated, now = self._parts(CHECKPOINTS), self._parts(VALIDATIONS), self.clock()
        self.progress["seconds"] += now - self.mark
        self.mark = now
        control.should_evaluate = self._parts(VALIDATIONS) > validated
        control.should_save = control.should_evaluate or self._parts(CHECKPOINTS) > saved
        control.should_training_stop = self.progress["seconds"] >= self.seconds

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, float], **_: Any) -> None:
        self.progress["validations"].append({metric: metrics[f"eval_{metric}"] for metric in METRICS})

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.mark = self.clock()  # a save follows every validation

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.hook.remove()
        write(self.record, json.dumps(self.progress))


def write(path: Path, text: str) -> None:
    """Whole or not at all, also while another copy of this script writes the same file."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, "utf-8")
    partial.replace(path)


def run_system(name: str, args: argparse.Namespace, validation_file: Path, examples: Sequence[Example]) -> None:
    folder, (preset, config) = args.output_dir / name, SYSTEMS[name]
    finish_save(folder)
    if not (folder / "config.json").exists():
        settings = PRESETS[preset].model_class.config_class(**PRESETS[preset].config | config)
        options = Options(
            args.train_file,
            str(folder),
            str(validation_file),
            knowledge_file=args.knowledge_file if settings.use_knowledge else None,
            preset=preset,
            model_name_or_path=args.encoder if preset == "arm" else None,
            config=config,
            private=False,
        )
        # Processor time gives every system the same share of a busy machine.
        clock = time.monotonic if torch.cuda.is_available() else time.process_time
        train(options, FLAGS, callbacks=[Budget(60 * args.minutes, folder / "budget.json", clock)])
    model = arm_hf.load(folder).to("cuda" if torch.cuda.is_available() else "cpu")
    write(folder / "test.json", json.dumps(measure_system(name, model, examples)._asdict()))


def verdict(systems: dict[str, System], name: str, others: Sequence[str]) -> tuple[str, str]:
    """Whether `name` is significantly better than all `others` by the paper's measures, and the evidence."""
    if missing := [needed for needed in [name, *others] if needed not in systems]:
        return "not measured", f"needs {', '.join(missing)}"
    tests = versus(systems[name], [systems[other] for other in others])
    signs = {(test["p"] < LEVEL) * (1 if test["difference"] > 0 else -1) for test in map(tests.__getitem__, RECALLS)}
    if 1 in signs:
        outcome = "reproduced" if signs == {1} else "partly reproduced"
    else:
        outcome = "contradicted at this budget" if -1 in signs else "not reproduced at this budget"
    evidence = "{} {difference:+.3f} against {against} (p = {p:.2g})"
    return outcome, "; ".join(evidence.format(metric.upper(), **tests[metric]) for metric in RECALLS)


def size_verdict(systems: dict[str, System], name: str, field: str) -> tuple[str, str]:
    if missing := [needed for needed in (name, "dam", "mrfn") if needed not in systems]:
        return "not measured", f"needs {', '.join(missing)}"
    own, dam, mrfn = (getattr(systems[system], field) for system in (name, "dam", "mrfn"))
    return "reproduced" if own < min(dam, mrfn) else "contradicted", f"{own:,} against {dam:,} and {mrfn:,}"


def results_table(systems: dict[str, System], rivals: dict[str, Sequence[str]]) -> Table:
    """A row for each key of `rivals`, with a star where it is significantly better than all of its own."""
    rows = []
    for name in filter(systems.__contains__, rivals):
        comparison = compare([systems[n] for n in [name, *rivals[name]] if n in systems])
        own, tests = comparison["models"][0], comparison["tests"]
        stars = {metric: " *" for metric, test in tests.items() if test["p"] < LEVEL and test["difference"] > 0}
        rows.append([name, *(with_interval(own[m], own["intervals"][m]) + stars.get(m, "") for m in METRICS)])
    return ["System", *map(str.upper, METRICS)], rows


def training_table(systems: dict[str, System], folder: Path) -> Table:
    rows = []
    for name, system in systems.items():
        budget = json.loads((folder / name / "budget.json").read_bytes())
        *earlier, last = curve = [validation["mrr"] for validation in budget["validations"]]
        rising = "unknown" if not earlier else "yes" if last > max(earlier) else "no"
        kept = budget["validations"][curve.index(max(curve))]
        sizes = system.parameters, system.parameters_without_embeddings, f"{system.latency_ms:.1f}"
        rows.append([name, budget["examples"], ", ".join(f"{mrr:.3f}" for mrr in curve), rising, kept["r@10"], *sizes])
    return TRAINING_COLUMNS, rows


def all_tables(systems: dict[str, System], args: argparse.Namespace) -> dict[str, Table]:
    baselines = [name for name in BASELINES if args.knowledge_file or name not in NEED_KNOWLEDGE]
    table_2 = {**dict.fromkeys(baselines, ()), **dict.fromkeys(ABLATIONS, baselines)}
    table_3: dict[str, Sequence[str]] = {}
    claims = []
    for name, (shared, ignorant) in ABLATIONS.items():
        table_3 |= {name: (shared, ignorant), shared: (), ignorant: ()}
        claims += [
            [name, "Beats every baseline", *verdict(systems, name, baselines)],
            [name, "Separate encoders help", *verdict(systems, name, [shared])],
            [name, "Knowledge helps", *verdict(systems, name, [ignorant])],
            [name, "Fewer parameters than DAM and MRFN", *size_verdict(systems, name, "parameters")],
            [name, "The same, without embeddings", *size_verdict(systems, name, "parameters_without_embeddings")],
        ]
    return {
        "baselines": results_table(systems, table_2),
        "ablations": results_table(systems, table_3),
        "training": training_table(systems, args.output_dir),
        "claims": (["Model", "Claim", "Verdict", "Evidence"], claims),
    }


def record(systems: dict[str, System], training: Table) -> None:
    """Into `docs/results.json`, and so into `docs/paper.md`. The paper's ablations are left to `trial.py`."""
    rows = [dict(zip(training[0], row, strict=True)) for row in training[1] if row[0] not in ABLATIONS["arm-paper"]]
    brief = [
        {"System": row["System"]}
        | {metric.upper(): round(systems[row["System"]].values(metric).mean(), 3) for metric in ("r@1", "r@10")}
        | {title: row[title] for title in ("Examples seen", "Still rising", "Parameters", "Without embeddings")}
        for row in rows
    ]
    figures.record("paper-short-runs", brief)


def report(tables: dict[str, Table], missing: str, args: argparse.Namespace) -> str:
    return f"""\
# The paper's experiments

Each system trained once, for {args.minutes:g} minutes. `settings.json` names the data. Brackets hold 95% bootstrap
intervals over the test examples. Not measured: {missing or "none"}.

## Table 2: the baselines

A star marks a lead over the best baseline in the table with p < {LEVEL} in a paired t-test. `arm` starts from a
pretrained encoder; all others start from the same word2vec vectors.

{table(*tables["baselines"])}

## Table 3: the ablations

A star marks such a lead over the model's ablations in the table.

{table(*tables["ablations"])}

## Training and size

Dev MRR is taken after each third of the budget, on at most {args.validation_records:,} records, and the best of those
checkpoints is tested. A system whose last figure is its best is still rising, and has not converged.

{table(*tables["training"])}

## The paper's claims

"Reproduced" is a significant lead in R@1, R@5 and R@10, and "partly" in some of them. "Contradicted" is no such lead
and a significant deficit.

{table(*tables["claims"])}
"""


def arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)

    def add(name: str, **options: Any) -> None:
        parser.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), **options)

    parser.add_argument("output_dir", type=Path)
    for name in FILES:
        add(name, type=lambda path: str(Path(path).resolve(strict=True)), metavar="PATH")
    add("minutes", type=float, default=20, help="of one core, or of a GPU, for each system (default: %(default)s)")
    add("systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS), help="with no names, only writes the tables")
    add("validation_records", type=int, default=300, help="how many to validate on (default: %(default)s)")
    add("encoder", default=ENCODER, help="what arm and its ablations start from (default: %(default)s)")
    add("record", action="store_true", help="replace the short runs in docs/paper.md, once all systems are measured")
    args = parser.parse_args(argv)
    if not (args.minutes > 0 and args.validation_records > 0):
        parser.error("--minutes and --validation_records must be positive")
    given = [args.train_file, args.validation_file, args.test_file]
    if any([*given, args.answers_file]) and not all(given):
        parser.error("give --train_file, --validation_file and --test_file, or no data for DSTC7's Ubuntu")
    return args


def run(args: argparse.Namespace) -> None:
    if not args.train_file:
        data = download_ubuntu()
        args.train_file, args.validation_file, args.test_file = (
            str(data / f"ubuntu_{split}_subtask_1.json") for split in ("train", "dev", "test")
        )
        args.answers_file = str(data / "ubuntu_responses_subtask_1.tsv")
    examples = load_examples(args.test_file, args.answers_file)
    records = [record for _, record in json_records(Path(args.validation_file))]
    _keep_settings(args)
    with tempfile.TemporaryDirectory() as scratch:
        subset = Path(scratch, f"part-of-{Path(args.validation_file).name}.jsonl")
        spread = records[:: max(1, len(records) // args.validation_records)][: args.validation_records]
        subset.write_text("".join(json.dumps(record) + "\n" for record in spread), "utf-8")
        for name in args.systems:
            if name in NEED_KNOWLEDGE and not args.knowledge_file:
                logger.warning("Leaving out %s, which means nothing without --knowledge_file", name)
            elif not (args.output_dir / name / "test.json").exists():
                logger.info("Running %s", name)
                run_system(name, args, subset, examples)
    paths = (args.output_dir / name / "test.json" for name in SYSTEMS)
    systems = {path.parent.name: System(**json.loads(path.read_bytes())) for path in paths if path.exists()}
    tables, missing = all_tables(systems, args), ", ".join(name for name in SYSTEMS if name not in systems)
    write(args.output_dir / "tables.md", text := report(tables, missing, args))
    print(text)
    if args.record:
        if missing:
            raise ValueError(f"--record needs every system, and {args.output_dir} lacks {missing}")
        record(systems, tables["training"])


def _keep_settings(args: argparse.Namespace) -> None:
    """Systems that were given different data or time must not meet in one table."""
    settings = {name: getattr(args, name) for name in (*FILES, "minutes", "validation_records", "encoder")}
    path = args.output_dir / "settings.json"
    if path.exists() and any(args.output_dir.glob("*/*")):
        for name, value in json.loads(path.read_bytes()).items():
            if settings[name] != value:
                raise ValueError(
                    f"{args.output_dir}: was begun with --{name} {value}; repeat that, or use a new folder"
                )
    args.output_dir.mkdir(parents=True, exist_ok=True)
    write(path, json.dumps(settings, indent=2))


def main(argv: Sequence[str] | None = None) -> None:
    try:
        run(arguments(argv))
    except (OSError, ValueError) as error:
        sys.exit(f"paper.py: error: {error}")


if __name__ == "__main__":
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    main()
