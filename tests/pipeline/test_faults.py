"""A few cases of the campaign that benchmarks/fault_campaign.py runs in full."""

import pytest

from support.faults import run_case, undisturbed_jobs


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return undisturbed_jobs(tmp_path_factory.mktemp("undisturbed"))


@pytest.mark.parametrize(
    ("fault", "seed"),
    [
        ("killed driver", 0),
        ("terminated driver", 1),
        ("replaced worker", 2),
        ("killed scheduler", 3),
        ("deleted chunk", 4),
        ("flipped bit", 5),
        ("full disk", 7),
    ],
)
def test_the_same_command_finishes_with_identical_results(jobs, tmp_path, fault, seed):
    run_case(jobs, fault, seed, tmp_path)
