"""Check the destinations of notifications, without sending anything."""

from collections.abc import Iterator

from surefoot.protocol.checks import Finding, failed, ok, warning
from surefoot.server.batches.destinations import INSTALL_APPRISE, NO_APPRISE, has_apprise
from surefoot.server.checks.subject import Subject


def check_notifications(subject: Subject) -> Iterator[Finding]:
    config = subject.config.notifications
    notified = subject.server.project_destinations if subject.server else ()
    for project, destination in notified:
        if not config.url_of(destination):
            yield warning(
                "notify",
                f"project {project} notifies {destination}, which config.yaml no longer allows",
                f"allow it again, or run surefoot project set {project} --notify DESTINATION",
            )
    if not config.allowed():
        return
    if not has_apprise():
        yield failed("notify", NO_APPRISE, INSTALL_APPRISE)
        return
    from surefoot.server.notifications import apprise_calls  # It is slow to import.

    urls = dict(config.urls)
    if config.mail_url:
        urls[", ".join(config.mail_patterns)] = config.mail_url
    services = {name: apprise_calls.service_name(url) for name, url in urls.items()}
    for name, service in services.items():
        if service is None:
            remedy = f"correct the URL in {subject.home.config}, and restart the server"
            yield failed("notify", f"{name}: {apprise_calls.INVALID_URL}", remedy)
    if valid := [f"{name} ({service})" for name, service in services.items() if service]:
        yield ok("notify", f"{', '.join(valid)}. To send a message, use surefoot notify test")
