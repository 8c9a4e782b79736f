"""The JSON of requests and replies. The OpenAPI docs show these descriptions."""

from codecs import BOM_UTF8
from typing import Any

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect


class AskRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    question: str = Field(examples=["How many books are there?"])
    database: str | None = Field(
        None, description="A name from `/databases`. It may be left out where there is only one."
    )
    run: bool = Field(False, description="Also run the SQL, read-only, and give its rows.")


class AskReply(BaseModel):
    sql: str
    confidence: float = Field(description="The chance that the SQL is right, from 0 to 1.")
    valid: bool = Field(description="It compiles. SQL that does not is never run.")
    repaired: bool = Field(description="It is not what the model first wrote.")
    warnings: list[str]
    columns: list[str] | None = None
    rows: list[list[Any]] | None = None
    truncated: bool | None = Field(None, description="The query has more rows than these.")
    error: str | None = Field(None, description="Why there are no rows, though `run` was set.")


class PicardReply(BaseModel):
    query: str
    execution_results: list[list[Any]]


class Refusal(BaseModel):
    detail: str = Field(description="The cause.")


async def read_ask_request(request: Request) -> AskRequest:
    """Reads the body, or refuses it with its faults. No value is quoted back."""
    # No other site's page can send this type without the browser asking the server first.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise HTTPException(415, "Send JSON, with the header `Content-Type: application/json`.")
    try:
        body = await request.body()
        return AskRequest.model_validate_json(body.removeprefix(BOM_UTF8))
    except ClientDisconnect as error:
        raise HTTPException(400, "The body was cut off.") from error
    except ValidationError as error:
        faults = [
            f"{next(iter(fault['loc']), 'body')}: {fault['msg']}." for fault in error.errors()
        ]
        raise HTTPException(422, " ".join(faults)) from error
