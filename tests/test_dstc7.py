"""Submissions and the paper's recipe, on invented files in DSTC7's formats."""

import functools
import hashlib
import http.server
import itertools
import json
import math
import tarfile
import threading
from pathlib import Path

import pytest
from tiny import BACKBONE, REPLIES, TOPICS, WORDS, script, tiny_model
from transformers import BertConfig, BertModel, BertTokenizer

import arm_hf
from arm_hf.evaluation import figures
from arm_hf.evaluation.significance import System
from arm_hf.training.run import Options, train
from arm_hf_cli import main

paper = script("recipes/paper")

COURSES = {topic: f"EECS {281 + number}" for number, topic in enumerate(TOPICS)}
OPTIONS = [
    {"candidate-id": 500 + n, "utterance": f"take {name} for {topic}"}
    for n, (topic, name) in enumerate(COURSES.items())
]
PROFILE = {"Term": "Fall", "Standing": "Senior", "Courses": {"Prior": [{"offering": "EECS183-2030-Fall"}]}}


def advising(count, answers=True, options=OPTIONS):
    for number, topic in zip(range(count), itertools.cycle(TOPICS)):
        record = {
            "example-id": number,
            "profile": PROFILE,
            "messages-so-far": [{"speaker": "student", "utterance": f"which course is on {topic}"}],
            **({"options-for-next": options} if options else {}),
        }
        yield record | ({"options-for-correct-answers": [OPTIONS[number % 6]]} if answers else {})


def write_json(path, value):
    path.write_text(json.dumps(value if isinstance(value, dict) else list(value)))
    return str(path)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("advising")
    (folder / "answers.tsv").write_text("".join(f"{n}\t{500 + n}\n" for n in range(6)))
    courses = {f"{name}-2031": {"Course": name, "CourseTitle": f"The {topic}"} for topic, name in COURSES.items()}
    return {
        "train_file": write_json(folder / "train.json", advising(60)),
        "validation_file": write_json(folder / "dev.json", advising(12)),
        "test_file": write_json(folder / "test.json", advising(6, answers=False)),
        "answers_file": str(folder / "answers.tsv"),
        "knowledge_file": write_json(folder / "course-info.json", courses),
    }


def flags(files, *names):
    return [word for name in names or files for word in (f"--{name}", files[name])]


def submit(model, test_file, folder, dataset, subtask, *more):
    """Each example's ranked ids, after the checks that hold for every submission."""
    command = ["submit", test_file, str(folder), "--model", str(model), "--dataset", dataset, "--subtask", str(subtask)]
    assert main([*command, *more]) == 0
    entries = json.loads((folder / f"{dataset.title()}_subtask_{subtask}.json").read_text())
    assert [entry["example-id"] for entry in entries] == [str(number) for number in range(len(entries))]
    for entry in entries:
        confidences = [candidate["confidence"] for candidate in entry["candidate-ranking"]]
        assert confidences == sorted(confidences, reverse=True) and sum(confidences) == pytest.approx(1)
    return [[candidate["candidate-id"] for candidate in entry["candidate-ranking"]] for entry in entries]


def test_an_advising_model_trains_evaluates_and_submits(files, model_folder, tmp_path, capsys):
    model, data = str(tmp_path / "model"), flags(files, "train_file", "validation_file", "knowledge_file")
    settings = ["--model_name_or_path", str(model_folder), "--max_steps", "40", "--learning_rate", "0.01"]
    assert main(["train", "--output_dir", model, *data, *settings, "--per_device_train_batch_size", "12"]) == 0
    assert arm_hf.load(model).explain("is 281 hard", "no")["knowledge"][0]["description"] == "The disk."
    capsys.readouterr()
    assert main(["evaluate", files["test_file"], "--model", model, *flags(files, "answers_file"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["r@1"] == 1
    for subtask in (1, 3, 4, 5):
        rankings = submit(model, files["test_file"], tmp_path / "submission", "advising", subtask)
        assert [ranking[0] for ranking in rankings] == [str(500 + number) for number in range(6)]
        assert all(len(ranking) == 6 + (subtask == 4) for ranking in rankings)
    assert len(list((tmp_path / "submission").iterdir())) == 4


def test_subtask_2_ranks_the_pool_from_a_file_or_a_bank(model_folder, tmp_path):
    texts = [" ".join(pair) for pair in itertools.product(WORDS, repeat=2)][:600]
    pool, test_file = tmp_path / "pool.tsv", write_json(tmp_path / "test.json", advising(2, False, None))
    pool.write_text("".join(f"C{number}\t{text}\n" for number, text in enumerate(texts)))
    rankings = submit(model_folder, test_file, tmp_path, "ubuntu", 2, "--replies_file", str(pool))
    assert [len(set(ranking) & {f"C{number}" for number in range(600)}) for ranking in rankings] == [100, 100]
    assert main(["index", str(pool), str(tmp_path / "bank"), "--model", str(model_folder)]) == 0
    assert submit(model_folder, test_file, tmp_path, "ubuntu", 2, "--replies_file", str(tmp_path / "bank")) == rankings


@pytest.mark.parametrize(("score", "place"), [(0.2, [0]), (0.3, [])])
def test_none_leads_when_every_candidate_is_unlikely(tmp_path, score, place):
    tiny_model(score_scale=1e-4, score_bias=math.log(score / (1 - score))).save_pretrained(tmp_path / "model")
    options = [{"candidate-id": f"C{number}", "utterance": REPLIES[number % 8]} for number in range(100)]
    test_file = write_json(tmp_path / "test.json", advising(1, False, options))
    (ranking,) = submit(tmp_path / "model", test_file, tmp_path, "ubuntu", 4)
    assert len(set(ranking)) == 100 and [at for at, name in enumerate(ranking) if name == "NONE"] == place


@pytest.mark.parametrize(
    ("test_file", "arguments", "message"),
    [
        ("own.json", "ubuntu --subtask 3", "ubuntu has no subtask 3"),
        ("bare.json", "ubuntu --subtask 2", "give the pool with --replies_file"),
        ("bare.json", "ubuntu --subtask 1", "bare.json: example 0 has no candidates"),
        ("bare.json", "ubuntu --subtask 2 --replies_file replies.txt", "replies.txt: not DSTC7's pool"),
        ("chat.json", "advising --subtask 1", "chat.json: not a DSTC7 file"),
    ],
)
def test_submit_names_what_is_wrong(model_folder, tmp_path, monkeypatch, capsys, test_file, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_json(Path("own.json"), advising(1))
    write_json(Path("bare.json"), advising(1, False, None))
    write_json(Path("chat.json"), [{"messages": [{"role": "user", "content": "help"}]}])
    Path("replies.txt").write_text("try htop\n")
    assert main(["submit", test_file, "out", "--model", str(model_folder), "--dataset", *arguments.split()]) == 1
    assert message in capsys.readouterr().err and not Path("out").exists()


def rows_of(folder, heading):
    section = (folder / "tables.md").read_text().split(f"## {heading}")[1].split("##")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line[:1] == "|"][2:]


def test_the_recipe_trains_every_system_and_writes_the_tables(files, tmp_path, monkeypatch):
    recorded = {}
    monkeypatch.setattr(figures, "record", recorded.__setitem__)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    BertTokenizer({token: number for number, token in enumerate(tokens)}).save_pretrained(tmp_path / "encoder")
    BertModel(BertConfig(vocab_size=len(tokens), **BACKBONE)).save_pretrained(tmp_path / "encoder")
    out = tmp_path / "out"
    command = [str(out), *flags(files), "--encoder", str(tmp_path / "encoder"), "--validation-records", "3"]

    paper.main([*command, "--minutes", "1e-9", "--systems", "smn", "arm-paper"])
    assert {row[2] for row in rows_of(out, "The paper's claims")} == {"not measured"}
    first = (out / "smn" / "test.json").read_text()
    with pytest.raises(SystemExit, match="was begun with --minutes 1e-09"):
        paper.main([*command, "--minutes", "2e-9"])
    with pytest.raises(SystemExit, match="--record needs every system"):
        paper.main([*command, "--minutes", "1e-9", "--record", "--systems"])

    paper.main([*command, "--minutes", "1e-9"])
    assert (out / "smn" / "test.json").read_text() == first
    assert [row[0] for row in rows_of(out, "Table 2")] == [*paper.BASELINES, "arm-paper", "arm"]
    assert len(rows_of(out, "Table 3")) == 6
    assert {row[0]: row[1] for row in rows_of(out, "Training")}["mrfn"] == "3"
    claims = rows_of(out, "The paper's claims")
    assert "not measured" not in {row[2] for row in claims}
    assert claims[4][2] == "reproduced" and claims[4][3].endswith("against 1,405,217 and 3,782,412")
    assert not arm_hf.load(out / "arm-shared").config.separate_encoders
    assert not arm_hf.load(out / "arm-no-knowledge").config.use_knowledge

    assert not recorded
    paper.main([*command, "--minutes", "1e-9", "--record"])
    rows, shown = recorded["paper-short-runs"], figures.recorded()["paper-short-runs"]
    assert [(row["System"], list(row)) for row in rows] == [(row["System"], list(row)) for row in shown]
    assert [f"{row['R@1']:.3f}" for row in rows[:10]] == [row[1][:5] for row in rows_of(out, "Table 2")]


def test_without_files_the_recipe_uses_the_downloaded_archive(files, tmp_path, monkeypatch):
    names = ["train_subtask_1.json", "dev_subtask_1.json", "test_subtask_1.json", "responses_subtask_1.tsv"]
    with tarfile.open(tmp_path / "dstc7.tgz", "w:gz") as archive:
        for path, name in zip(files.values(), names, strict=False):
            archive.add(path, f"ubuntu_{name}")
    digest = hashlib.sha256((tmp_path / "dstc7.tgz").read_bytes()).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/dstc7.tgz"
        monkeypatch.setattr(paper, "download_ubuntu", functools.partial(paper.download_ubuntu, url, digest))
        paper.main([str(tmp_path / "out"), "--minutes", "1e-9", "--systems", "drmm", "dmn-prf"])
    assert [row[0] for row in rows_of(tmp_path / "out", "Table 2")] == ["drmm"]


def test_the_budget_counts_steps_alone_and_survives_a_resume(files, tmp_path):
    class Stopwatch(paper.TrainerCallback):
        """A step takes one second, and a validation a thousand."""

        now, interrupt_at = 0, 16

        def on_step_begin(self, args, state, control, **_):
            if state.global_step == self.interrupt_at:
                raise KeyboardInterrupt
            self.now += 1

        def on_evaluate(self, *_, **__):
            self.now += 1000

    def run():
        budget = paper.Budget(18, tmp_path / "budget.json", lambda: watch.now)
        options = Options(files["train_file"], str(tmp_path / "model"), files["validation_file"], preset="drmm")
        train(options, [*paper.FLAGS, "--per_device_train_batch_size", "4"], callbacks=[watch, budget])

    watch = Stopwatch()
    with pytest.raises(KeyboardInterrupt):
        run()
    watch.now, watch.interrupt_at = 0, None
    run()
    spent = json.loads((tmp_path / "budget.json").read_text())
    assert (spent["seconds"], spent["examples"], len(spent["validations"])) == (18, 18 * 4, 3)
    assert watch.now == 3 + 1000  # only the steps since the last checkpoint, and the last validation


@pytest.mark.parametrize(
    ("own", "other", "outcome"),
    [
        ([1, 1, 20], [20, 20, 20], "reproduced"),
        ([1, 1, 20], [2, 2, 20], "partly reproduced"),
        ([1, 20, 20], [20, 1, 20], "not reproduced at this budget"),
        ([7, 7, 20], [1, 1, 20], "contradicted at this budget"),
    ],
)
def test_verdicts(own, other, outcome):
    systems = {name: System(name, ranks * 10, 0, 0, 0) for name, ranks in {"a": own, "b": other}.items()}
    assert paper.verdict(systems, "a", ["b"])[0] == outcome


def test_evaluate_finds_answers_in_the_pool_by_id(model_folder, tmp_path, capsys):
    pool, answers = tmp_path / "pool.tsv", tmp_path / "answers.tsv"
    pool.write_text("".join(f"C{number}\t{text}\n" for number, text in enumerate(REPLIES)))
    test_file = write_json(tmp_path / "test.json", advising(2, False, None))
    rankings = submit(model_folder, test_file, tmp_path, "ubuntu", 2, "--replies_file", str(pool))
    answers.write_text(f"0\t{rankings[0][0]}\n1\t{rankings[1][3]}\n")
    capsys.readouterr()
    given = ["--model", str(model_folder), "--answers_file", str(answers), "--replies_file", str(pool), "--json"]
    assert main(["evaluate", str(test_file), *given]) == 0
    assert json.loads(capsys.readouterr().out)["mrr"] == (1 + 1 / 4) / 2


def test_evaluate_ranks_none_where_examples_lack_an_answer(tmp_path, capsys):
    tiny_model(score_scale=1e-4, score_bias=-3.0).save_pretrained(tmp_path / "model")
    first, *others = advising(4)
    test_file = write_json(tmp_path / "test.json", [first, *(r | {"options-for-correct-answers": []} for r in others)])
    assert main(["evaluate", str(test_file), "--model", str(tmp_path / "model"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out).items() >= {"examples": 4, "r@1": 0.75}.items()
