"""Generate the OpenAPI document from the types that the endpoints use."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from surefoot.protocol.views import Refusal
from surefoot.server.http.endpoint import ANYONE, Endpoint, Lines
from surefoot.version import VERSION

# Client code is generated from this document, so a schema keeps its released name when its class is
# renamed.
_RELEASED_NAMES = {
    "DebugContext": "Scene",
    "LateSource": "Late",
    "FormField": "Field",
    "LaunchConfig": "Briefing",
    "ProducedInput": "Made",
    "RemoteInput": "Remote",
    "ScheduleProgress": "surefoot.wire.schedules.Progress",
    "UploadProgress": "surefoot.wire.files.Progress",
    "UsageKind": "Kind",
    "UserInput": "Fixed",
}


def describe(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    declared = (kind for each in endpoints for kind in (each.reply, each.body, each.query) if kind)
    kinds = [
        Refusal,
        *(e for kind in declared for e in (kind.kinds if isinstance(kind, Lines) else [kind])),
    ]
    listed, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(kinds, listed, strict=True))

    def content(kind: Any) -> dict[str, Any]:
        if kind is bytes:
            return {"content": {"application/octet-stream": {}}}
        if isinstance(kind, Lines):
            return {
                "content": {
                    "application/x-ndjson": {
                        "schema": {"anyOf": [schemas[each] for each in kind.kinds]}
                    }
                }
            }
        return {"content": {"application/json": {"schema": schemas[kind]}}}

    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        method, path = endpoint.route.split()
        queried = components[endpoint.query.__name__]["properties"] if endpoint.query else {}
        paths.setdefault(path, {})[method.lower()] = {
            "summary": endpoint.summary,
            "description": f"Roles: {', '.join(endpoint.roles)}.",
            "parameters": [
                *(
                    {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                    for name in re.findall(r"\{(\w+)\}", path)
                ),
                *({"name": name, "in": "query", "schema": each} for name, each in queried.items()),
            ],
            **({"requestBody": content(endpoint.body)} if endpoint.body else {}),
            **({"security": []} if endpoint.roles == ANYONE else {}),
            "responses": {
                "200": {"description": "Done.", **content(endpoint.reply)},
                "default": {
                    "description": "The request was refused. If there is a Retry-After header, "
                    "send it again.",
                    **content(Refusal),
                },
            },
        }
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Surefoot", "version": VERSION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
    return _with_released_names(document)


def _with_released_names(document: dict[str, Any]) -> dict[str, Any]:
    text = msgspec.json.encode(document).decode()
    for name, released in _RELEASED_NAMES.items():
        text = text.replace(f'"{name}"', f'"{released}"').replace(f'/{name}"', f'/{released}"')
    return msgspec.json.decode(text, type=dict[str, Any])
