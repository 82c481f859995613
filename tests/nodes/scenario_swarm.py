"""Docker Swarm, over a second subnet."""

from tests.support.cli import broker

GROUPS = "[{name: small, instance_type: g4dn.xlarge}, {name: big, instance_type: g5.12xlarge, billing: spot}]"
NODES = "docker node ls --format '{{.Hostname}} {{.Status}}'"


def test_two_nodes_form_a_swarm_that_places_by_gpus_and_takes_a_replacement(lab):
    lab.up(GROUPS, scheduler="swarm", network="{cidr: 10.9.0.0/20, cluster_cidr: 10.9.16.0/20}")
    lab.boot("rig-0")
    lab.boot("rig-1")
    lab.wait()
    assert lab.shell("rig-0", NODES, user="ubuntu") == "rig-0 Ready\nrig-1 Ready"
    assert lab.shell("rig-0", "docker node inspect rig-1 --format {{.Status.Addr}}") == "10.9.16.11"
    assert lab.shell("rig-0", "ssh rig-1 printenv SSH_CLIENT", user="ubuntu").startswith("10.9.16.10 ")

    lab.await_quiet("rig-1")
    options = "--detach --no-resolve-image --name train --generic-resource NVIDIA-GPU=4"
    lab.shell("rig-0", f"docker service create {options} busybox sleep 9999", user="ubuntu")
    lab.until(lambda: lab.shell("rig-1", "docker ps --quiet"), "the task runs")
    lab.await_use("rig-1", "jobs")
    assert (
        lab.shell("rig-1", "docker exec $(docker ps --quiet) env | grep ^DOCKER_RESOURCE_NVIDIA-GPU=").count("GPU-")
        == 4
    )

    lab.replace("rig-1")
    lab.await_stage("rig-1", "ready")
    assert lab.shell("rig-0", NODES) == "rig-0 Ready\nrig-1 Ready"
    lab.until(lambda: lab.shell("rig-1", "docker ps --quiet"), "the task runs again")

    broker("scale", "rig", "--group", "big", "--nodes", "0", "--yes", "--no-wait")
    lab.guests["rig-1"].pull_the_plug()
    lab.wait()
    assert lab.shell("rig-0", NODES) == "rig-0 Ready"
