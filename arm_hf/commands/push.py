"""`arm-hf push`"""

from argparse import Namespace

from arm_hf.commands.common import open_model
from arm_hf.data.conversations import load_conversations
from arm_hf.data.knowledge import load_knowledge
from arm_hf.model.upload import hub_errors, open_repository


def run(args: Namespace) -> None:
    if sum(source is not None for source in (args.dataset, args.glossary, args.model or args.knowledge_file)) > 1:
        raise ValueError("a repository holds one thing; give only one of --model, --dataset and --glossary")
    if args.dataset is None and args.glossary is None:
        commit = open_model(args).push_to_hub(args.repo_id, private=not args.public)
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
