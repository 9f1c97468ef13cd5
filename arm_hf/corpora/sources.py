"""The public repositories that the data comes from, each read at one commit."""

import io
import logging
import re
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path

URL = "https://github.com/{}.git"
COMMITS = {
    "alexa/Topical-Chat": "7c939229cbcf6f55f6977b341a5a2f2fe982d53f",
    "awslabs/multi-domain-goal-oriented-dialogues-dataset": "baa30639c4b271f394b81443c842193407cdf26d",
    "boru-roylu/THETA": "f71230d453b00b2e9413a1b215f5d21341598366",
    "clinc/oos-eval": "828f8093932c8fe6ca7936c3d2e52903b1c523de",
    "declare-lab/dialogue-understanding": "911a76077a09e0c0dbf4f13cc04afe1c0ca7731d",
    "facebookresearch/accentor": "142299dfe8d796c0b33a8f3d0cac366ec2057f4d",
    "google-research-datasets/Taskmaster": "d92cb6af3005f1dc09c39e75e7daf4a04905e00b",
    "hellohaptik/HINT3": "99965c892ea9a6801a87083d3861b0b04c91a4e7",
    "jfainberg/self_dialogue_corpus": "113a1b0ff10308f1227c13a4aaded9bc85577816",
    "jianguoz/Few-Shot-Intent-Detection": "fa9553312b1dba54b1be0aae2d30b13171f898e5",
    "jkkummerfeld/irc-disentanglement": "82ed04f9627a45d0d6f2ec3c8683c88eb408a0d5",
    "kushalchawla/CaSiNo": "2f6ed4a6a55110152a7699fbaa8150d6036314be",
    "prasadtalasila/IRCLogParser": "e7ec0b9de8c7154ecf00cfb391652ff3e19d2119",
    "RasaHQ/STAR": "3058975092cdd09798e4a3a9e4ae135755824545",
    "sunnweiwei/user-satisfaction-simulation": "8ba06bd92570fd94d3ec0cb828aad45172be71b2",
    "thu-coai/CrossWOZ": "df82c9fdff91b9b130f2d6b89110d3870ba6260e",
    "tldr-pages/tldr": "08e345f42639f67d99282813247ac670dc6e87cb",
    "zqwerty/ToDDAPT": "ae9c63856c3b1c422a12896c076d2050b86838fd",
}

logger = logging.getLogger("arm_hf")


class Repository:
    """The clone in `clones/NAME`, or else that one commit, fetched there. A clone's work tree is never touched."""

    def __init__(self, clones: Path, name: str) -> None:
        self.name, self.commit, self.folder = name, COMMITS[name], clones / name.split("/")[1]
        if not self.folder.exists():
            logger.info("Fetching %s", name)
            unfinished = clones / f".{self.folder.name}"
            unfinished.mkdir(parents=True, exist_ok=True)
            self._git(unfinished, "init", "--bare")
            self._git(unfinished, "fetch", "--depth=1", URL.format(name), f"{self.commit}:refs/heads/pinned")
            unfinished.rename(self.folder)
        self.paths = sorted(self._git(self.folder, "ls-tree", "-rz", "--name-only", self.commit).split("\0"))

    def _git(self, folder: Path, *arguments: str) -> str:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, encoding="utf-8", errors="replace"
        )
        if done.returncode:
            raise OSError(f"{self.folder}: could not get commit {self.commit} of {self.name}: {done.stderr.strip()}")
        return done.stdout

    def files(self, pattern: str) -> Iterator[tuple[str, bytes]]:
        """The files whose whole path matches, in the order of their paths."""
        if not (paths := list(filter(re.compile(pattern).fullmatch, self.paths))):
            raise OSError(f"{self.folder}: no file matches {pattern}")
        command = ["git", "-C", str(self.folder), "cat-file", "--batch=%(objectsize)"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
            assert git.stdin and git.stdout
            for path in paths:
                git.stdin.write(f"{self.commit}:{path}\n".encode())
                git.stdin.flush()
                if not (size := git.stdout.readline().strip()).isdigit():
                    raise OSError(f"{self.folder}: this clone lacks the content of {path}; use a whole clone")
                yield path, git.stdout.read(int(size) + 1)[:-1]

    def contents(self, pattern: str) -> Iterator[bytes]:
        return (content for _, content in self.files(pattern))

    def read(self, path: str) -> bytes:
        (content,) = self.contents(re.escape(path))
        return content


def archive(content: bytes) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BytesIO(content))
