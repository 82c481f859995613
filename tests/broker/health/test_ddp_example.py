from pathlib import Path

from tests.support.cli import broker


def test_the_examples_cluster_file_plans_two_nodes_with_python(simulate):
    plan = broker("plan", Path(__file__).parents[3] / "examples" / "ddp" / "cluster.yaml").out
    assert "2x g4dn.xlarge" in plan
    assert "a Python environment" in plan
