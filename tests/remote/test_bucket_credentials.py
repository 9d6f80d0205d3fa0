"""Which credentials open a user's URL, and which never do."""

import json

import pytest

from tests.support import old_release
from tests.support.harness import contents_under, gate, until

pytestmark = pytest.mark.one_ledger
KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def bucket(minio):
    minio.put(f"{(name := minio.new_bucket())}/in", b"private\n")
    return name


def copying(url, keys=""):
    return f"""
        publish: {{to: "{url}/out"}}
        steps:
          a: {{inputs: ["{url}/in"], outputs: [o], run: "cat {{inputs}} > o", {keys}}}
    """


def home_with_profile(sf, minio, name, profile):
    """Make a home whose only AWS profile has the endpoint, and gets its keys from a program."""
    (folder := sf.root / name / ".aws").mkdir(parents=True)
    keys = {"Version": 1, "AccessKeyId": "testkey", "SecretAccessKey": "testsecret"}
    (folder / "keys.json").write_text(json.dumps(keys))
    (folder / "config").write_text(
        f"[{profile}]\nendpoint_url = {minio.keys['AWS_ENDPOINT_URL']}\n"
        "credential_process = sh -c 'cat $HOME/.aws/keys.json'\n"
    )
    # The endpoint is set twice, so that no request goes to Amazon where the profile is not read.
    unsigned = {name: value for name, value in minio.keys.items() if name not in KEYS}
    return unsigned | {"HOME": str(folder.parent)}


def test_a_profile_opens_inputs_and_publishes(sf, minio, bucket):
    sf("run", "--", "true")  # So the server has neither the profile nor its home.
    sf.env |= home_with_profile(sf, minio, "ada", "profile lab") | {"AWS_PROFILE": "lab"}
    sf.flow(copying(f"s3://{bucket}"))
    assert minio.get(f"{bucket}/out/o") == b"private\n"


@pytest.mark.slow
def test_the_profiles_of_the_server_and_of_a_shared_node_open_no_users_url(
    sf, cluster, minio, bucket
):
    theirs = home_with_profile(sf, minio, "service", "default")
    cluster.serve("--store", f"s3://{bucket}/store", env=theirs)
    assert "store/surefoot" in minio.keys_in(bucket)
    cluster.agent("ash", env=theirs)
    reading = ("--input", f"s3://{bucket}/in", "--", "true")
    aims = (f"HOME={theirs['HOME']}", f"AWS_CONFIG_FILE={theirs['HOME']}/.aws/config")
    refusal = cluster.user()("run", "--env", aims[0], "--env", aims[1], *reading, code=1).err
    assert "no credentials were found. AWS_CONFIG_FILE is used only" in refusal

    # The same path on a node that does not share it is the node's own home, and not the owner's.
    sf.env |= theirs
    assert "no credentials were found" in sf("run", *reading, code=1).err
    cluster.agent("birch", "--shared", theirs["HOME"], "--label", "nfs=yes")
    sf("run", "--label", "nfs=yes", *reading)


def as_secrets(sf, cloud):
    """Store a service's keys as secrets. Return their names, and the variables that remain."""
    names = [name for name in cloud.keys if "KEY" in name]
    for name in names:
        sf("secret", "set", name, stdin=cloud.keys[name].encode())
    return names, {name: value for name, value in cloud.keys.items() if name not in names}


def test_secrets_open_inputs_and_publish_and_are_never_stored_in_clear(sf, cluster, cloud):
    cloud.put(f"{(bucket := cloud.new_bucket())}/in", b"private\n")
    cluster.serve()
    names, settings = as_secrets(sf, cloud)
    # The node's own credentials must not be mixed with the job's.
    cluster.agent("ash", env=settings | {"AWS_SESSION_TOKEN": "x", "AZURE_STORAGE_TOKEN": "x"})
    cluster.user().flow(copying(f"{cloud.scheme}://{bucket}", f"secrets: {names}"))
    assert cloud.get(f"{bucket}/out/o") == b"private\n"
    key = cloud.keys[names[-1]].encode()
    assert [path for path, content in contents_under(sf.root).items() if key in content] == []


def test_each_step_publishes_with_its_own_secrets(sf, minio, bucket):
    names, settings = as_secrets(sf, minio)
    sf.env |= settings
    text = f"""
        publish: {{to: "s3://{bucket}/out"}}
        steps:
          a: {{each: {{range: 1-4}}, outputs: ["a{{i}}"], run: "touch a{{i}}", secrets: {names}}}
          b: {{each: {{range: 1-4}}, outputs: ["b{{i}}"], run: "touch b{{i}}"}}
    """
    sf.flow(text, code=None)
    sf.flow(text, code=1)  # Every job is now cached, so all eight are published at the same time.
    assert minio.keys_in(bucket) == ["in", *(f"out/a{i}" for i in range(1, 5))]
    assert [job.state for job in sf.jobs("2")].count("failed") == 4


def test_a_deleted_secret_fails_the_lookup_or_the_publishing_that_needs_it(sf, minio, bucket):
    names, settings = as_secrets(sf, minio)
    sf.env |= settings
    sf.write(
        "w.yaml",
        f"""
        publish: {{to: "s3://{bucket}/out"}}
        defaults: {{secrets: {names}}}
        steps:
          a: {{outputs: [o], run: 'touch o $WORK/started; {gate()}'}}
          wait: {{run: '{gate()}', secrets: [{names[0]}]}}
          b: {{after: [wait], inputs: ["s3://{bucket}/in"], run: "true"}}
        """,
    )
    sf.detach("w.yaml")
    until((sf.work / "started").exists)
    sf("secret", "delete", names[1])
    sf.touch()
    sf("wait", 1, code=1)
    for job in ("1/a/1", "1/b/1"):
        assert f"the secret {names[1]} has been deleted" in sf("why", job).out


@pytest.mark.slow
def test_an_agent_of_release_0_1_is_not_asked_to_open_an_azure_url(sf, cluster, azurite, tmp_path):
    azurite.put(f"{(bucket := azurite.new_bucket())}/in", b"private\n")
    cluster.serve()
    (folder := tmp_path / "old").mkdir()
    cluster.token()
    cluster.sf = old_release.using(sf, old_release.install(folder))
    cluster.agent("old")
    cluster.sf = sf
    sf.env |= azurite.keys
    sf.write("w.yaml", copying(f"az://{bucket}"))
    sf.detach("w.yaml")
    until(lambda: "for gs:// and az:// URLs" in sf("why", "1/a/1").out)
    cluster.agent("new")
    sf("wait", 1)
    assert azurite.get(f"{bucket}/out/o") == b"private\n"


def test_a_remote_user_who_has_exported_keys_is_told_about_secrets(cluster, minio, bucket):
    cluster.serve()
    cluster.agent("ash", env={"AWS_ENDPOINT_URL": minio.keys["AWS_ENDPOINT_URL"]})
    (user := cluster.user()).env |= minio.keys
    assert "--secrets" in user("run", "--input", f"s3://{bucket}/in", "--", "true", code=1).err


def test_a_glob_with_only_secrets_says_what_to_export_and_then_works(sf, cluster, minio, bucket):
    cluster.serve()
    user = cluster.user()
    names, settings = as_secrets(user, minio)
    cluster.agent("ash", env=settings)
    user.env |= settings
    text = f"""
        steps:
          a: {{each: {{glob: "s3://{bucket}/i*"}}, inputs: ["{{path}}"], run: "cat {{inputs}}"}}
    """
    refused = user.flow(text, "--secrets", ",".join(names), code=2).err
    assert f"cannot read secrets. Next: also export {' and '.join(names)}" in refused
    user.env |= minio.keys
    user.flow(text, "--secrets", ",".join(names))
    assert user("logs", "last").out == "private\n"
