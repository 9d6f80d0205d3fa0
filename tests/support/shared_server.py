"""A server as a team runs it: behind TLS, with its store in S3, and with only a remote node."""

from tests.support.browser import sign_in
from tests.support.services import certificate


class SharedServer:
    """Project `lab` has the member `ada`. The ledger is the one that the test run has chosen."""

    def __init__(self, cluster, minio):
        self.cluster = cluster
        self.minio = minio
        self.bucket = minio.new_bucket()
        self.url = cluster.url.replace("http", "https")
        sf = cluster.sf
        cert, key = certificate(sf.root)
        self._trust = {"SSL_CERT_FILE": str(cert)}
        store = f"s3://{self.bucket}/store"
        cluster.serve("--tls-cert", cert, "--tls-key", key, env=minio.keys, store=store)
        cluster.agent("ash", url=self.url, cpus=2, env=self._trust)
        sf("project", "create", "lab")
        sf("project", "add", "lab", "ada")

    def user(self, name="ada"):
        """The `surefoot` command on a user's own computer."""
        user = self.cluster.user(self.url, name)
        user.env |= self._trust
        return user

    def signed_in(self, browser, name="ada", **options):
        """A page on which a user who has only a browser has pasted their token."""
        page = browser.page(ignore_https_errors=True, **options)
        page.goto(f"{self.url}/ui/")
        sign_in(page, self.cluster.token("user", "--user", name))
        return page
