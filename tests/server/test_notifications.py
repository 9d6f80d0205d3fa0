import json
import socket
import sys

import pytest

import surefoot
from surefoot.errors import BadInput
from surefoot.server.batches import destinations
from surefoot.spec.destinations import NotificationConfig
from surefoot.spec.notify import Notify
from tests.support.harness import contents_under, is_alive, kill, until
from tests.support.receivers import MAIL_PASSWORD, http_server, mail_server

ADA = "ada@lab.test"


@pytest.fixture
def mailbox():
    with mail_server() as server:
        yield server


@pytest.fixture
def chat():
    with http_server(200) as server:
        yield server


def section(mailbox, **named):
    server = f"mailto://farm:{MAIL_PASSWORD}@127.0.0.1:{mailbox.port}?from=farm@lab.test"
    mail = {"server": server, "allow": ["*@lab.test"]}
    return json.dumps({"destinations": named, "mail": mail, "stuck_after": "0.1s"})


def url_of(port):
    return f"json://bot:chat-hunter2@127.0.0.1:{port}/hunter2"


def until_history(sf, batch, *wanted):
    until(lambda: all(words in sf("history", batch).out for words in wanted))


@pytest.mark.slow
def test_mail_and_chat_get_each_event_once_and_no_password_leaves_the_config(sf, mailbox, chat):
    allowed = section(mailbox, chat=url_of(chat.server_port))
    sf.configure(notifications=allowed, public_url="https://farm.lab.test/")
    refused = sf("run", "--dry-run", "--notify", "eve@evil.test", "--", "true", code=2)
    assert "It allows: chat, *@lab.test" in refused.err
    sf("project", "set", "default", "--notify", "chatt", code=2)
    sf("project", "set", "default", "--notify", "chat", "--notify-on", "ended")
    run = "run", "--name", "<b>é @all", "--notify", f"{ADA},chat,nobody@lab.test", "--range", "1-3"
    assert f"would notify {ADA}, chat" in sf(*run, "--dry-run", "--", "false").err
    sf(*run, "--shell", "echo password hunter3 >&2; exit 4", code=1)
    until_history(sf, 1, f"ended to {ADA}", "ended to chat", "ended to nobody@lab.test")

    failure, end = mailbox.to(ADA)
    assert failure["Subject"] == "Batch 1 (<b>é @all) has a failed job"
    assert (end.get_content_type(), len(end.get_all("Message-ID"))) == ("text/plain", 1)
    lines = end.get_content().splitlines()
    assert lines[:2] == [
        "3 jobs: 3 failed.",
        "3 jobs failed: exited with code 4, such as 1/main/1.",
    ]
    assert lines[-2:] == ["Next: surefoot why 1/main/1", "https://farm.lab.test/ui/b/1"]
    posts = [json.loads(body) for _, _, body in chat.heard]
    assert [post["type"] for post in posts] == ["failure", "failure"]
    assert not [each for each in ("@", "<", "hunter", "github") if each in str(posts)]

    why = sf("why", 1).out
    assert "has not reached nobody@lab.test: the mail server refused the address with 550" in why
    metrics = b"".join(sf.client.connection.blocks("/metrics", {})).decode()
    assert 'failed_batches_total{project="default"} 1.0' in metrics
    assert "failed_notifications_total 2.0" in metrics
    shown = sf("notify", "list").out + sf("project", "list").out + sf("history", 1).out + why
    assert "hunter2" not in shown
    files = contents_under(sf.home)
    assert [path.name for path, data in files.items() if b"hunter2" in data] == ["config.yaml"]
    assert sf.json("gc", "--older-than", 0)["batches"] == 1


@pytest.mark.slow
def test_a_crash_loses_no_message_and_repeats_only_the_one_in_flight_with_its_id(sf, mailbox, chat):
    chat.status = 307
    allowed = section(mailbox, chat=url_of(chat.server_port), gone=url_of(1))
    sf.configure(notifications=allowed)
    sf.detach("--cpus", 99, "--notify", f"{ADA},chat,gone", "--", "true")
    until_history(sf, 1, f"stuck to {ADA}", "it answered 307", "the connection was refused")
    mailbox.may_reply.clear()
    sf("run", "--notify", "bo@lab.test", "--", "true")
    until(lambda: mailbox.to("bo@lab.test"))
    kill(sf.server_pid())

    assert {path for path, _, _ in chat.heard} == {"/hunter2"}
    chat.heard.clear()
    chat.status = 200
    mailbox.may_reply.set()
    sf.configure(notifications=section(mailbox, chat=url_of(chat.server_port)), idle_exit="0.1s")
    until_history(sf, 2, "ended to bo@lab.test")
    until_history(sf, 1, "config.yaml no longer allows it; giving up")
    pid = sf.server_pid()
    until(lambda: not is_alive(pid))
    assert (len(mailbox.to(ADA)), len(chat.heard)) == (1, 1)
    assert "Next: surefoot set 1/main --cpus 2" in mailbox.to(ADA)[0].get_content()
    first, second = mailbox.to("bo@lab.test")
    assert first["Message-ID"] == second["Message-ID"] != mailbox.to(ADA)[0]["Message-ID"]
    sf("cancel", 1)


@pytest.mark.slow
def test_a_destination_that_hangs_holds_up_no_batch_no_other_destination_no_gc_and_no_stop(
    sf, mailbox
):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        # This timeout is longer than the test's, so the try never ends.
        hangs = url_of(silent.getsockname()[1]) + "?rto=600"
        sf.configure(notifications=section(mailbox, hangs=hangs))
        for _ in range(2):
            sf("run", "--notify", f"hangs,{ADA}", "--", "true")
        with silent.accept()[0]:
            until_history(sf, 2, f"ended to {ADA}")
            assert sf.json("gc", "--older-than", 0)["batches"] == 2
            pid = sf.server_pid()
            sf("server", "stop")
            until(lambda: not is_alive(pid))

    with http_server(200) as chat:
        sf.configure(notifications=section(mailbox, hangs=url_of(chat.server_port)))
        sf("status")
        until(lambda: len(chat.heard) == 2)
    assert len(mailbox.to(ADA)) == 2


@pytest.mark.slow
def test_a_personal_server_stays_until_it_has_reported_a_stuck_batch(sf, mailbox):
    allowed = section(mailbox).replace("0.1s", "1s")
    sf.configure(notifications=allowed, idle_exit="0.1s")
    sf.detach("--cpus", 99, "--notify", ADA, "--notify-on", "stuck", "--", "true")
    pid = sf.server_pid()
    until(lambda: not is_alive(pid))
    assert [each["Subject"] for each in mailbox.to(ADA)] == ["Batch 1 (true) is stuck"]
    sf("cancel", 1)


@pytest.mark.slow
def test_every_way_to_submit_notifies_and_is_checked(sf, mailbox, monkeypatch):
    sf.configure(notifications=section(mailbox))
    flow = "params: {who: x}\nnotify: {to: '{who}', on: ended}\n"
    sf.write("flow.yaml", flow + "steps: {a: {run: 'date > out', outputs: [out]}}")
    sf("workflow", "register", "flow.yaml")

    def fill_in(who):
        body = json.dumps({"params": {"who": who}}).encode()
        sf.client.connection.post("/v1/workflows/flow/run", dict, [body])

    with pytest.raises(BadInput, match="does not notify"):
        fill_in("eve@evil.test")
    fill_in("form@lab.test")
    assert "has ended: succeeded" in until(lambda: mailbox.to("form@lab.test"))[0]["Subject"]
    assert sf.read("out")

    schedule = "schedule", "set", "s", "--cron", "* * * * * *", "--notify"
    sf(*schedule, "eve@evil.test", "--", "true", code=2)
    sf(*schedule, "cron@lab.test", "--", "true")
    until(lambda: mailbox.to("cron@lab.test"))
    sf("schedule", "delete", "s")

    monkeypatch.setenv("SUREFOOT_HOME", str(sf.home))
    batch = surefoot.Batch("py", directory=sf.work, notify={"to": "eve@evil.test"})
    batch.step("a", run="true")
    with pytest.raises(BadInput, match="does not notify"):
        batch.submit()
    batch.submit(notify={"to": ["py@lab.test"], "on": ["ended"]})
    until(lambda: mailbox.to("py@lab.test"))


@pytest.mark.slow
def test_doctor_sends_nothing_and_a_test_message_says_why_it_failed(sf, mailbox, chat):
    wrong = f"mailto://farm:hunter2@127.0.0.1:{mailbox.port}?from=farm@lab.test&to={ADA}"
    named = {"chat": url_of(chat.server_port), "typo": "slak://hunter2", "wrong": wrong}
    sf.configure(notifications=section(mailbox, **named))
    assert len(sf.json_lines("notify", "list")) == 4
    found = sf("doctor", code=1).out
    assert "typo: Apprise does not accept its URL" in found
    assert "chat (JSON)" in found
    assert "hunter2" not in found
    assert (chat.heard, mailbox.received) == ([], [])

    sf("notify", "test", "chat")
    sf("notify", "test", ADA)
    assert (len(chat.heard), len(mailbox.to(ADA))) == (1, 1)
    assert "refused the login with 535" in sf("notify", "test", "wrong", code=1).err
    sf("notify", "test", "eve@evil.test", code=2)


@pytest.mark.slow
def test_a_mail_url_means_the_host_that_it_names_and_no_provider_that_apprise_knows():
    from surefoot.server.notifications.apprise_calls import _service

    assert _service("mailtos://me:secret@gmail.com", ADA).smtp_host == "gmail.com"


def test_a_server_without_apprise_refuses_notify_and_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(BadInput, match=r"pip install 'surefoot\[notify\]'"):
        destinations.check_destinations(NotificationConfig({"a": "json://a"}), Notify(("a",)))
