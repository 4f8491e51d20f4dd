"""Where Bedrock and Vertex serve a region, and what they call the models of other vendors.

A region becomes part of a host name, so it must have exactly the form of its cloud's regions. A
looser check would let `s3-us-west-2` name somebody's bucket.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote

from llmbay import FieldError, ModelFacts, Route

from ._settings import HttpRouteSettings

_AWS_REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-\d+")
_GOOGLE_REGION = re.compile(r"global|us|eu|[a-z]+(-[a-z]+)+\d+")
_AWS_DOMAINS = {"cn": "amazonaws.com.cn", "eusc": "amazonaws.eu"}
# As in `us.anthropic.claude-haiku-4-5-20251001-v1:0`, its ARN, `claude-haiku-4-5@20251001`, or
# `models/gemini-2.5-pro`.
_PREFIX = re.compile(r"^models/|^(arn:.*/)?([a-z-]+\.)?(anthropic|openai)\.")
_SUFFIX = re.compile(r"(-\d{8}|-\d{4}-\d\d-\d\d)?(-v\d+(:\d+)?)?(@\w+)?$")


@dataclasses.dataclass(frozen=True)
class CloudModels(Mapping[str, ModelFacts]):
    """A vendor's table of models, in which a cloud's id for a model finds it too."""

    table: Mapping[str, ModelFacts]
    takes_plain_ids: bool
    """If the cloud does not, the table's ids are not offered as its models."""

    def __getitem__(self, model_id: str) -> ModelFacts:
        return self.table[_SUFFIX.sub("", _PREFIX.sub("", model_id))]

    def __iter__(self) -> Iterator[str]:
        return iter(self.table if self.takes_plain_ids else ())

    def __len__(self) -> int:
        return len(self.table) if self.takes_plain_ids else 0


def on_cloud(route: Route, cloud: str, path: str) -> Route:
    """The route at `path` on `bedrock`, `bedrock-mantle` or `vertex`, unless it has a URL."""
    settings = route.settings
    assert isinstance(settings, HttpRouteSettings)
    place = () if "routes" in type(settings).model_fields else ("routes", route.name)
    on_vertex = cloud == "vertex"
    if on_vertex and not settings.project:
        raise FieldError(place, "this preset needs `project`, the id of a Google Cloud project")
    if on_vertex and not route.api_key_env and "api_key_env" not in settings.model_fields_set:
        raise FieldError(place, "this preset needs `auth: google`, or a key's name in api_key_env")
    url = None
    if settings.region or on_vertex or not route.base_url:
        host = _vertex_host(settings.region) if on_vertex else _bedrock_host(settings.region, cloud)
        if host is None:
            examples = "global or europe-west4" if on_vertex else "us-east-1"
            raise FieldError((*place, "region"), f"this preset needs a region, such as {examples}")
        url = f"https://{host}{path}"
    return dataclasses.replace(
        route,
        settings=settings.model_copy(update={"base_url": route.base_url or url}),
        models=CloudModels(route.models, takes_plain_ids=on_vertex),
        default_url=url,
    )


def vertex_path(route: Route, publisher: str, model_id: str, method: str) -> str:
    """The path, beneath a `vertex` route's URL, of a method of a model."""
    settings = route.settings
    assert isinstance(settings, HttpRouteSettings)
    location = f"/projects/{settings.project}/locations/{settings.region}"
    model = quote(model_id, safe="@")
    return f"{location}/publishers/{publisher}/models/{model}:{method}"


def _bedrock_host(region: str | None, cloud: str) -> str | None:
    if not (region and _AWS_REGION.fullmatch(region)):
        return None
    if cloud == "bedrock-mantle":
        return f"bedrock-mantle.{region}.api.aws"
    return f"bedrock-runtime.{region}.{_AWS_DOMAINS.get(region.partition('-')[0], 'amazonaws.com')}"


def _vertex_host(region: str | None) -> str | None:
    if not (region and _GOOGLE_REGION.fullmatch(region)):
        return None
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return (
        "aiplatform.googleapis.com" if region == "global" else f"{region}-aiplatform.googleapis.com"
    )
