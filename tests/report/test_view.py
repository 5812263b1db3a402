"""Every output tells of all that the view holds."""

import html

from support.probed_scripts import ARMS, probed


def test_the_terminal_markdown_junit_and_the_site_give_the_same_caveats(forkwatch):
    for _ in range(2):
        forkwatch("run", probed(forkwatch, "pass"), ARMS, "--trials=1", "--shake", "--seed=1", status=0)
    forkwatch("report", "--no-asv", status=0)
    texts = [
        forkwatch("compare", "previous", "latest", f"--format={name}").stdout for name in ("text", "markdown", "junit")
    ]
    texts.append(html.unescape(next(forkwatch.folder.glob("site/run-*.html")).read_text()))
    for text in texts:
        assert "trials were shaken (--seed 1), so these rates" in text and "the rates may differ" in text
