"""A batch that an earlier release began can be resumed."""

import shutil
from pathlib import Path

from sayso.batch.lines import read_lines
from sayso.batch.results import open_results

REQUESTS = """\
{"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "One,", "max_tokens": 1}}
not JSON
{"custom_id": "b", "url": "/v1/completions", "body": {"prompt": "Two,", "max_tokens": 1}}
"""


def test_the_first_form_of_a_batchs_results(tmp_path):
    (source := tmp_path / "in.jsonl").write_text(REQUESTS)
    output = Path(shutil.copy(Path(__file__).with_name("batch-1.jsonl"), tmp_path))

    with read_lines(source) as lines, open_results(output, lines.all) as results:
        assert [line in results for line in lines.all] == [True, True, False]
        assert results.failures == 1
