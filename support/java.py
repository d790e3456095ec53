"""The two Java programs that come with pycocoevalcap: Stanford's PTB tokenizer and METEOR 1.5.

Both read one text a line. pycocoevalcap's own wrappers let a stray line break move every later
caption to the next image, fail in some locales, and write inside the package. These do not.
"""

import os
import shutil
import subprocess
import tempfile
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pycocoevalcap.meteor import meteor as coco_meteor
from pycocoevalcap.tokenizer import ptbtokenizer as coco_ptb

PTB_JAR = Path(coco_ptb.__file__).with_name(coco_ptb.STANFORD_CORENLP_3_4_1_JAR)
METEOR_JAR = Path(coco_meteor.__file__).with_name(coco_meteor.METEOR_JAR)
OPTIONS = (
    "-Xmx1G",  # METEOR holds its paraphrase table in memory
    "-XX:+UseSerialGC",
    "-Dfile.encoding=UTF-8",
    "-Duser.language=en",  # METEOR cannot read its own decimal commas
    "-Duser.country=US",
)
OPTION_VARIABLES = ("_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")
TIMEOUT = 300.0  # seconds for one answer

# PTB looks past the end of a line to decide whether "C." ends a sentence. With this line after
# every text it always does, whatever the next text is.
SEPARATOR = "The end"


class JavaError(Exception):
    """Java is missing or has failed. The message gives the cause, then the cure."""


def one_line(text: str) -> str:
    """Single spaces, one spelling of each accent, and "?" for a surrogate, which UTF-8 lacks."""
    return unicodedata.normalize("NFC", " ".join(text.encode(errors="replace").decode().split()))


def ptb_tokenize(texts: list[str]) -> list[str]:
    """Each text as lower-case PTB tokens, without those that COCO counts as punctuation."""
    program = ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    request = "".join(f"{one_line(text)}\n{SEPARATOR}\n" for text in texts)
    with _running("the PTB tokenizer", ["-cp", str(PTB_JAR), *program]) as process:
        with _deadline(process):
            lines = process.communicate(request)[0].rstrip("\n").split("\n")
        if process.returncode or (texts and lines[1::2] != [SEPARATOR.lower()] * len(texts)):
            raise ValueError("it did not give one line for each text")
    return [
        " ".join(token for token in line.rstrip().split(" ") if token not in coco_ptb.PUNCTUATIONS)
        for line in lines[: 2 * len(texts) : 2]
    ]


def meteor(systems: list[list[str]], references: list[list[str]]) -> list[float]:
    """Each system's METEOR, from 0 to 1, pooled over the images."""
    arguments = ["-jar", str(METEOR_JAR), "-", "-", "-stdio", "-l", "en", "-norm"]
    scores = []
    with _running("METEOR", arguments) as process:
        for generated in systems:
            counts = [
                _ask(process, ["SCORE", *truths, caption], answers=1)[0]
                for caption, truths in zip(generated, references, strict=True)
            ]
            # One score for each image, then the pooled one.
            scores.append(float(_ask(process, ["EVAL", *counts], answers=len(counts) + 1)[-1]))
    return scores


def _ask(process: subprocess.Popen[str], fields: list[str], answers: int) -> list[str]:
    """Send METEOR one request and read its lines. Pipes part the fields, so none may hold one."""
    assert process.stdin and process.stdout
    with _deadline(process):
        process.stdin.write(" ||| ".join(one_line(f.replace("|", " ")) for f in fields) + "\n")
        process.stdin.flush()
        lines = [process.stdout.readline().strip() for _ in range(answers)]
    for line in lines:
        if not line[:1].isdigit():
            raise ValueError(line or "it stopped without an answer")
    return lines


@contextmanager
def _running(name: str, arguments: list[str]) -> Iterator[subprocess.Popen[str]]:
    """A Java process that ends with the block. Any failure inside it becomes a JavaError."""
    java = shutil.which("java")
    if not java:
        raise JavaError("Java is not installed; install a Java runtime and put `java` on the PATH")
    environment = {key: value for key, value in os.environ.items() if key not in OPTION_VARIABLES}
    with tempfile.TemporaryFile() as log:  # a pipe that nobody reads would fill up and block Java
        try:
            process = subprocess.Popen(
                [java, *OPTIONS, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
                errors="replace",
                env=environment | {"LC_ALL": "C.UTF-8"},  # the jars' paths need not be ASCII
            )
            try:
                yield process
            finally:
                with suppress(BrokenPipeError), process:  # closes the pipes, and waits
                    process.kill()
        except (OSError, ValueError) as error:
            log.seek(0)
            complaint = log.readline(200).decode(errors="replace")
            cause = one_line(f"{error}: {complaint}" if complaint.strip() else str(error))
            raise JavaError(
                f"{name} failed ({cause}); check that `java -version` works and that 1 GB of "
                "memory is free"
            ) from error


@contextmanager
def _deadline(process: subprocess.Popen[str]) -> Iterator[None]:
    """Kill the process if the block takes too long, which ends any read or write that waits."""
    timer = threading.Timer(TIMEOUT, process.kill)
    timer.start()
    try:
        yield
    finally:
        expired = timer.finished.is_set()
        timer.cancel()
        if expired:
            raise TimeoutError(f"no answer within {TIMEOUT:g} seconds")
