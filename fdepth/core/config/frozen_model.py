"""The base class of every validated, hashed or stored model."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class FrozenModel(BaseModel):
    """An immutable model that rejects unknown keys.

    A field's alias is its external spelling: the key in stored files, run ids and JSON output. To rename a field that
    has been released, list its former name in `map_external_keys`.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced. The values are not validated."""
        if unknown := changes.keys() - vars(self).keys():
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)!r}")
        return self.model_copy(update=changes)

    @classmethod
    def get_field_names(cls) -> dict[str, str]:
        """Return each field's name, keyed by its external spelling."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}


def map_external_keys(**keys: str) -> ConfigDict:
    """Return a model config that serializes each field named in `keys` under the given key."""
    return ConfigDict(alias_generator=lambda name: keys.get(name, name))
