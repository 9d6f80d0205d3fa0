"""Ask for the dashboard's pages with no browser, so that any header can be sent."""

import html
import http.client
import re
from contextlib import closing
from urllib.parse import urlencode, urlsplit


class Visitor:
    def __init__(self, link):
        url = urlsplit(link)
        self.host, self.cookie = url.netloc, ""
        self.first = self.ask(f"{url.path}?{url.query}")

    def ask(self, path, form=None, **headers):
        headers = {"Cookie": self.cookie, **headers}
        if form is not None:
            kind = "application/x-www-form-urlencoded"
            headers = {"Origin": f"http://{self.host}", "Content-Type": kind, **headers}
        with closing(http.client.HTTPConnection(self.host)) as connection:
            method, body = ("GET", None) if form is None else ("POST", urlencode(form))
            connection.request(method, path, body, {k: v for k, v in headers.items() if v})
            reply = connection.getresponse()
            reply.body = reply.read()
        reply.text = reply.body.decode(errors="replace")
        if "/sign-in" in path and (cookie := reply.getheader("Set-Cookie")):
            self.cookie = cookie.partition(";")[0]
        return reply


def words_of(reply):
    """Return the text of a page without its markup, with one space between words."""
    return " ".join(html.unescape(re.sub("<[^>]*>", "", reply.text)).split())


def hidden_fields(reply):
    found = re.findall(r'<input type="hidden" name="([^"]*)" value="([^"]*)"', reply.text)
    return {name: html.unescape(value) for name, value in found}
