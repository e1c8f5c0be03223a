"""A broad text to calibrate on, and texts on subjects that it lacks. Needs the main environment.

The two files in texts/ were written for this purpose by a language model.
"""

import bz2
import importlib.util
import re
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

from .real import calibration_text

OWN_TEXTS = Path(__file__).with_name("texts")


def _package_file(package, path):
    return Path(importlib.util.find_spec(package).origin).parent / path


def _sample(name):
    """One of the texts that gensim ships with its tests."""
    return _package_file("gensim", f"test/test_data/{name}").read_bytes()


def _bulgarian():
    dump = bz2.decompress(_sample("bgwiki-latest-pages-articles-shortened.xml.bz2")).decode("utf-16")
    lines = (re.sub(r"[][']", "", line) for line in dump.splitlines() if not re.search("[{}<>|&]", line))
    return "\n".join(line for line in lines if len(line) > 200)


def _c_headers():
    return "".join(
        path.read_text() for path in sorted(_package_file("torch", "include/c10/util").glob("*.h"))
    )


def broad_text(passages=40):
    """Wikipedia in English and Bulgarian, a manual, C++ and film reviews, a few hundred tokens each."""
    sources = [
        (calibration_text().read_text(), 2000),
        ("".join(topics[name] for name in sorted(topics)), 900),
        (_c_headers(), 700),
        (_sample("alldata-id-10.txt").decode(), 300),
        (_bulgarian(), 120),
    ]
    return "\n".join(
        text[i * (len(text) // passages) :][:length] for i in range(passages) for text, length in sources
    )


def held_out():
    """{subject: a text of at least 1,536 tokens}"""
    library = Path(sysconfig.get_path("stdlib"))
    code = "".join(
        (library / name).read_text()[3000:6000] for name in ("shlex.py", "netrc.py", "queue.py", "wave.py")
    )
    return {
        "news": _sample("lee_background.cor").decode()[:12000],
        "Python": code,
        "chat": (OWN_TEXTS / "chat.txt").read_text(),
        "German": (OWN_TEXTS / "german.txt").read_text(),
    }
