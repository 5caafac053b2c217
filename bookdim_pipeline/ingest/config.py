"""Settings that control how input files are read."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator

from bookdim_pipeline.core.config import Config, define_setting

CommaSeparatedList = Annotated[
    list[str], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)
]


class ReadingConfig(Config):
    """How the input files are read."""

    columns: dict[str, str] = define_setting(
        {}, 'Column names of plain tables: {review_text = "Notes"}.'
    )
    keep_columns: CommaSeparatedList = define_setting(
        [], "Further columns to keep with each review."
    )
    encoding: str = define_setting("", "Of text files. Empty reads UTF-8, UTF-16 and Windows-1252.")
    rating_scale: str = define_setting(
        "auto",
        "A plain table's scale, such as 1-10, or likes. 0 is a rating only on a scale such as 0-10.",
        pattern=r"^(auto|likes|[01](\.5)?-[1-9]\d*)$",
    )
    wide: Literal["auto", "readers", "books"] = define_setting(
        "auto", "Whether the rating columns of a wide table are readers or books."
    )
    id_namespaces: Literal["auto", "shared", "separate"] = define_setting(
        "auto",
        "Whether plain tables share their ids. separate gives each directory, or each file of "
        "one directory, its own.",
    )

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str) -> str:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(
                f"{name!r} is not an encoding; use a name such as cp1251 or gbk"
            ) from None
        return name
