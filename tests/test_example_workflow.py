"""The example workflow's shell steps, with a bare repository on disk for GitHub.

`icl-eval run` is replaced by made-up results, so that the test decides who gets worse.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from helpers.profiles import ABLE, profile
from helpers.releases import store_release

EXAMPLE = Path(__file__).parents[1] / "examples" / "github-actions.yml"
WORKFLOW = yaml.safe_load(EXAMPLE.read_text())


def shell(script, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | variables | {"PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


@pytest.fixture
def release(tmp_path):
    """Runs the job in a fresh clone. Returns the name of the step that failed, and the summary."""
    start = "git init -q --bare -b main origin; git init -q -b main work; cd work; touch code; "
    start += "git add .; git -c user.name=a -c user.email=a@b commit -qm a; git push ../origin main"
    shell(start, tmp_path).check_returncode()

    def release(day, score):
        clone = tmp_path / f"v{day}"
        shell(f"git clone --depth 1 file://$PWD/origin {clone.name}", tmp_path).check_returncode()
        results = profile(WORKFLOW["env"]["NAME"], ABLE | {"gold_labels": score})
        store_release(clone / "icl-runs", results, f"weights{day}", day)
        variables = {"GITHUB_REF_NAME": clone.name, "GITHUB_STEP_SUMMARY": "summary.md"}
        for step in WORKFLOW["jobs"]["check"]["steps"]:
            if "run" in step and step["name"] not in ("Install", "Run the study"):
                ended = shell(step["run"], clone, **WORKFLOW["env"] | variables)
                if ended.returncode:
                    return step["name"], ended.stdout + ended.stderr
        return None, (clone / "summary.md").read_text()

    return release


def test_releases_that_pass_are_kept_and_one_that_fails_is_not(release, tmp_path):
    failed, summary = release(1, 0.75)
    assert (failed, "| my-model | 75.0 (" in summary) == (None, True)
    assert summary.endswith("Nothing was checked: there is no earlier release.\n")
    failed, summary = release(2, 0.5)
    assert (failed, "**dropped**" in summary) == ("Check it against the previous release", True)
    failed, summary = release(3, 0.875)
    assert (failed, "| 0.875 | baseline 0.750 |" in summary) == (None, True)
    kept = shell("git -C origin ls-tree -r --name-only icl-results", tmp_path).stdout.split()
    assert {str(Path(file).parent) for file in kept} == {"releases/v1", "releases/v3"}
    page = (tmp_path / "v3/icl-site/index.html").read_text(encoding="utf-8")
    assert "Profile 1, direct" in page
    assert [f"my-model@1970-01-0{day}" in page for day in (1, 2, 3)] == [True, False, True]
