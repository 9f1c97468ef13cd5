"""Upload a model, chat logs or a glossary to the Hub."""

from argparse import ArgumentParser, Namespace

from arm_hf_cli.common import map_flag, model_flags, open_model


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    model_flags(parser)
    add("repo_id", help="owner/name")
    add("--dataset", metavar="FILE", help="upload these conversations, and no model")
    map_flag(parser)
    add("--glossary", metavar="FILE", help="upload this glossary, and no model")
    add("--public", action="store_true", help="allow a public repository")
    add("--include_memory", action="store_true", help="upload the model's memory too: customers' words, as vectors")


def run(args: Namespace) -> None:
    from arm_hf.data.conversations import load_conversations
    from arm_hf.data.knowledge import load_knowledge
    from arm_hf.hub.upload import hub_errors, open_repository

    if sum(source is not None for source in (args.dataset, args.glossary, args.model or args.knowledge_file)) > 1:
        raise ValueError("a repository holds one thing; give only one of --model, --dataset and --glossary")
    if args.dataset is None and args.glossary is None:
        if args.model is None:
            raise ValueError("say what to upload: --model (a folder, arm-base or arm-ubuntu), --dataset or --glossary")
        model = open_model(args, with_torch=True)
        commit = model.push_to_hub(args.repo_id, private=not args.public, include_memory=args.include_memory)
    else:
        rows = (
            load_knowledge(args.glossary)
            if args.dataset is None
            else load_conversations(args.dataset, mapping=dict(args.map))
        )
        repo_id = open_repository(args.repo_id, "dataset", private=not args.public)
        with hub_errors(repo_id):
            commit = rows.push_to_hub(repo_id, private=not args.public)
    print(f"Uploaded to {commit.repo_url}")
