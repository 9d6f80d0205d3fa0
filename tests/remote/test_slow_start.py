import pytest


@pytest.mark.slow
@pytest.mark.one_ledger
def test_a_node_joins_although_its_container_runtime_is_slow_to_answer(sf, cluster):
    # That is longer than a keeper with no jobs waits for an agent.
    podman = sf.write("bin/podman", "#!/bin/sh\n[ -e $0.ran ] || sleep 7; : > $0.ran; exit 1\n")
    podman.chmod(0o755)
    cluster.serve()
    variables = {"PATH": f"{podman.parent}:{sf.env['PATH']}"}
    cluster.agent("ash", "--container-runtime", "podman", env=variables)
    assert [node.state for node in sf.client.nodes(True)] == ["ready"]
