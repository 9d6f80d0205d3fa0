"""`service install`, as far as it goes without a running systemd. tests/sites has the rest."""

import subprocess

import pytest

from surefoot.systemd import is_booted
from tests.support.needs import need_program

pytestmark = pytest.mark.one_ledger
AGENT = ("service", "install", "agent", "--server", "https://head:7420")


def line_of(unit, key):
    (line,) = (line for line in unit.splitlines() if line.startswith(f"{key}="))
    return line


def test_the_printed_unit_has_the_agents_options_and_no_secret(sf):
    sf.env |= {"SUREFOOT_TOKEN": "sf_secret", "PASSWORD": "hunter2"}
    flags = ("--dir", "state", "--label", "a=1", "--label", "b=2", "--pin-cpus")
    printed = sf(*AGENT, *flags, "--env", "PASSWORD", "--account", "nobody", "--print")
    assert line_of(printed.out, "ExecStart").endswith(
        f" agent --server=https://head:7420 --dir={sf.work}/state"
        " --pin-cpus --label=a=1 --label=b=2"
    )
    assert line_of(printed.out, "User") == "User=nobody"
    assert "PASSWORD, SUREFOOT_TOKEN from /etc/surefoot/surefoot-agent.env" in printed.err
    assert "sf_secret" not in printed.out + printed.err
    assert "hunter2" not in printed.out + printed.err


def test_systemd_accepts_a_unit_whose_paths_have_its_special_characters(sf):
    need_program("systemd-analyze", "systemd")
    printed = sf(*AGENT, "--dir", 'a b%z${X}"\\ ; x', "--account", "daemon", "--print")
    unit = sf.write("agent.service", printed.out)
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0
    assert "agent.service" not in verified.stderr


def test_a_server_keeps_the_address_that_its_home_remembers(sf):
    remembered = '{"listen": "0.0.0.0:7420", "db": "postgresql://me:hunter2@db/sf"}'
    (sf.home / "server-flags.json").write_text(remembered)
    unit = sf("service", "install", "server", "--print").out
    assert line_of(unit, "ExecStart").endswith(" server run --listen=0.0.0.0:7420")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("server", "--db", "postgresql://me:hunter2@db/sf"), "--env PGPASSWORD"),
        (("server", "--db", "postgresql://db/sf?password=hunter2"), "--env PGPASSWORD"),
        (("server", "--env", "KEY=hunter2"), "only a variable's name"),
        (("server", "--env", "NOT_SET"), "NOT_SET is not set"),
        (("server", "--listen", "7420"), "--listen"),
        (("server", "--unit", "../x"), "cannot name a unit"),
        (("server", "--account", "no-such-user"), "there is no user"),
        (("server", "--store", "/a\nExecStartPre=/bin/false"), "not one line"),
        (("agent", "--server", "https://head:7420"), "--dir is missing"),
    ],
)
def test_bad_input_prints_no_unit(sf, arguments, message):
    refused = sf("service", "install", *arguments, "--print", code=2)
    assert message in refused.err
    assert refused.out == ""
    assert "hunter2" not in refused.err


@pytest.mark.skipif(is_booted(), reason="this would install a real service")
def test_without_systemd_the_error_offers_to_print_the_unit(sf):
    assert "add --print" in sf("service", "install", "server", code=3).err
