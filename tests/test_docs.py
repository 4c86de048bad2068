import re
import shlex
import shutil
import signal
from pathlib import Path

import typer
from npe2 import PluginManifest
from shapely import box
from typer.testing import CliRunner

import napari_wsitx as wsitx
from napari_wsitx.cli import app
from readers import rows

DOCS = Path(__file__).parents[1] / "docs"


def test_the_python_examples_run(tmp_path, monkeypatch):
    """With the segmenter's training cut short."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(encoding="utf-8"), re.DOTALL):
        exec(example.replace("steps=10", "steps=1"), names)
    assert len(rows(names["folder"] / "tiles.csv")) > 500


def test_links_lead_somewhere():
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_commands_run(cohort, trained, tile_folder, two_tissues, tmp_path, monkeypatch):
    """Each page's, in order, with training cut short. Those for a cluster or torchrun run in their own tests."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(cohort, "slides", ignore=shutil.ignore_patterns("case[4-7].svs"))
    shutil.copytree(cohort, "new-slides", ignore=shutil.ignore_patterns("case[0-5].svs"))
    shutil.copy(cohort / "case1.svs", "slide.svs")
    shutil.copy(cohort / "labels.csv", "labels.csv")
    shutil.copytree(trained / "classifier", "model")
    shutil.copytree(trained / "project", "study")
    test_labels = wsitx.Project("test-data").labels("slide.svs")
    test_labels.paint_all({"dermis": box(0, 0, 672, 440), "epidermis": box(448, 448, 672, 672)})
    Path("tiles.csv").write_text("\n".join(["path", *map(str, tile_folder.glob("*/*.png"))]))
    Path("places.csv").write_text("slide_x,slide_y,stage_x,stage_y\n0,0,0,0\n600,0,300,0\n0,600,0,300")
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)
    lines = [
        shlex.split(line, comments=True)[1:]
        for page in sorted(DOCS.glob("*.md"))
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        for line in block.splitlines()
        if line.strip().startswith("wsitx ") and "--scheduler" not in line
    ]
    assert len(lines) > 12
    for words in lines:
        quick = ["--steps", "1"] * (words[:2] in (["train", "segmenter"], ["train", "dino"]))
        if words[:2] == ["train", "dino"]:
            quick += ["--batch", "2"]
        result = CliRunner().invoke(app, [*words, *quick], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert "--out" not in words or any(Path(words[words.index("--out") + 1]).iterdir())


def test_the_table_of_commands_has_them_all_and_their_real_options():
    def leaves(command, words):
        inner = getattr(command, "commands", {})
        return {key: leaf for name, own in inner.items() for key, leaf in leaves(own, [*words, name]).items()} or {
            " ".join(words): command
        }

    commands = leaves(typer.main.get_command(app), ["wsitx"])
    listed = re.findall(
        r"^\| `(wsitx[a-z -]*[a-z])\b(.*?)` \|", (DOCS / "commands.md").read_text(encoding="utf-8"), re.M
    )
    assert {name for name, _ in listed} == commands.keys()
    for name, usage in listed:
        options = {each for own in commands[name].params for each in (*own.opts, *own.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", usage)) <= options


def test_napari_accepts_the_manifest():
    manifest = PluginManifest.from_distribution("napari-wsitx")
    manifest.validate_imports()
    assert "Annotation" in manifest.categories and "Framework :: napari" in manifest.package_metadata.classifier
