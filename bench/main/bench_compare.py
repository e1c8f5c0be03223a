"""compare beside the gguf package with numpy."""

import json
import math
import sys
from pathlib import Path

from support import command, run
from support.bench import Report, best_of
from support.synthetic import ONE_GIGABYTE, llama_gguf

PEER = Path(__file__).with_name("compare_peer.py")


def agree(ours, peer):
    tensors = {tensor["name"]: tensor for tensor in json.loads(ours.stdout)["tensors"]}
    return all(
        value is None or math.isclose(tensors[name][key], value, rel_tol=1e-9)
        for name, figures in json.loads(peer.stdout).items()
        for key, value in figures.items()
    )


with Report("compare") as report:
    models = [llama_gguf(report.scratch / "f16.gguf", **ONE_GIGABYTE), report.scratch / "q4.gguf"]
    run("quantize", *models, "Q4_K_M", "--no-sync")
    page = report.scratch / "report.html"
    plain = best_of(3, command("compare", *models, "--json"), warm=models, status=1)
    with_page = best_of(3, command("compare", *models, "--html", page, "--no-sync"), status=1)
    numpy = best_of(1, [sys.executable, PEER, *models], warm=models)
    report.speed("1 GB F16 with its Q4_K_M", plain, numpy, at_least=10)
    report.memory("1 GB F16 with its Q4_K_M", plain, numpy, at_most=256)
    report.beside_copy("1 GB F16 with its Q4_K_M", plain, report.copy_of(*models))
    report.row("The figures", "", "", "", "the same to 9 digits", agree(plain, numpy))
    report.speed("With --html, which the peer lacks", with_page, numpy)
    report.memory("With --html", with_page, at_most=256)
