"""What `oidc` in config.yaml accepts, and the name and access that a person gets from it."""

import pytest

from surefoot.core.tenancy.sign_on import Person, access_of, name_for_newcomer, why_no_access
from surefoot.errors import BadInput, Forbidden
from surefoot.spec.config import load_config

REQUIRED = {
    "issuer": "https://login.test",
    "client_id": "farm",
    "groups": "{all: , leads: {member: film, role: operator}, clients: {viewer: [film, ads]}}",
}


@pytest.fixture
def configured(tmp_path):
    def load(**changes):
        lines = (f"  {key}: {value}" for key, value in (REQUIRED | changes).items() if value)
        (path := tmp_path / "config.yaml").write_text("\n".join(("oidc:", *lines)))
        return load_config(str(path)).oidc

    return load


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"issuer": "http://login.test"}, "yaml:2: issuer: .* would carry tokens unencrypted"),
        ({"issuer": "login.test"}, "must be a URL"),
        ({"issuer": "https://a.test/.well-known/openid-configuration"}, '"https://a.test"'),
        ({"client_id": None}, "needs the key client_id"),
        ({"groups": "{}"}, "oidc needs groups"),
        ({"groups": "{a: {role: node}}"}, 'yaml:4: role: "node" must be "user"'),
        ({"groups": "{a: {member: ['~ada']}}"}, 'contains "~"'),
        ({"groups": "{a: {members: [film]}}"}, 'Did you mean "member"'),
        ({"lifetime": "7"}, "needs a unit"),
        ({"redirect_uri": "https://farm.test"}, "https://farm.test/ui/sign-on/callback"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_place(configured, changes, cause):
    with pytest.raises(BadInput, match=cause):
        configured(**changes)


@pytest.mark.parametrize(
    ("groups", "access"),
    [
        (["all"], ("user", {})),
        ("clients", ("user", {"ads": "viewer", "film": "viewer"})),
        (["leads", "clients", "all", 7], ("operator", {"ads": "viewer", "film": "member"})),
        (["Leads", "lead"], None),
        ({"leads": True}, None),
    ],
)
def test_a_person_gets_the_most_that_any_of_their_groups_gives(configured, groups, access):
    config = configured(groups_claim="realm_access.roles")
    person = Person.from_claims(config, {"sub": "7", "realm_access": {"roles": groups}})
    assert access_of(config, person) == access


def test_a_refusal_says_if_the_provider_sent_no_groups_at_all(configured):
    config = configured()
    assert 'no claim "groups"' in why_no_access(config, Person.from_claims(config, {"sub": "7"}))


def name_of(config, claim, is_verified):
    claims = {"sub": "a b", config.user_claim: claim, "email_verified": is_verified}
    bound, in_use = {"bound", "bound@x.org"}, {"old", "old@x.org"}
    person = Person.from_claims(config, claims)
    return name_for_newcomer(config, person, bound.__contains__, in_use.__contains__)


BY_NAME, TRUSTED = {"user_claim": "preferred_username"}, {"trust_user_claim": "true"}


@pytest.mark.parametrize(
    ("settings", "claim", "is_verified", "name"),
    [
        ({}, "Old@X.org", True, "old@x.org"),
        (TRUSTED, "old@x.org", None, "old@x.org"),
        (BY_NAME, "new", None, "new"),
        (BY_NAME | TRUSTED, "old", None, "old"),
    ],
)
def test_a_newcomer_gets_a_free_name_or_one_that_the_provider_vouches_for(
    configured, settings, claim, is_verified, name
):
    assert name_of(configured(**settings), claim, is_verified) == name


@pytest.mark.parametrize(
    ("settings", "claim", "is_verified", "cause"),
    [
        ({}, "Bound@x.org", True, "belongs to another person"),
        (BY_NAME | TRUSTED, "bound", True, "belongs to another person"),
        (BY_NAME, "old", True, "surefoot user bind old 'a b'"),
        ({}, "new@x.org", "false", "has not verified"),
        ({}, "new@x.org", None, "has not verified"),
        ({}, "\N{KELVIN SIGN}im@x.org", True, "Use only ASCII"),
        (BY_NAME, "(owner)", True, "Use only ASCII"),
        ({}, None, True, 'no claim "email"'),
    ],
)
def test_a_newcomer_cannot_choose_any_other_name(configured, settings, claim, is_verified, cause):
    with pytest.raises(Forbidden, match=cause):
        name_of(configured(**settings), claim, is_verified)
