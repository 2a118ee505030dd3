"""The option `fields` of `tfrecord`, which declares a feature's type, shape and default."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.core.fields import DType
from pipeline_cli.core.options import Options, Positive, Scalar, option
from pipeline_cli.sources.reading.declared import check_default


class Feature(Options):
    """One feature, or feature list, of a record."""

    main = "dtype"
    dtype: DType = option("Its type. A numeric type for a bytes feature reads the bytes as raw numbers.")
    shape: list[Positive | None] = option("Its dimensions. The first may be `null`, for a length that varies.", [])
    default: Scalar | None = option("Its value in a record that lacks it.", None)

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        check_default(self.default, self.dtype)
        return self

    def conform(self, values: list[Any]) -> Any:
        """The values in this shape and type. Raises ValueError if they do not fit."""
        if values and isinstance(values[0], bytes):
            array = np.array(values, object) if self.dtype == "string" else np.frombuffer(b"".join(values), self.dtype)
        elif not values and self.default is not None:
            return np.full([size or 1 for size in self.shape], self.default, object).tolist()
        elif values and self.dtype == "string":
            raise ValueError("holds numbers, not text")
        else:
            with np.errstate(invalid="ignore"):
                array = np.array(values).astype(object if self.dtype == "string" else self.dtype)
            if "float" not in self.dtype and (array != np.array(values)).any():
                raise ValueError(f"holds values that are not {self.dtype}")
        try:
            return array.reshape([size or -1 for size in self.shape]).tolist()
        except ValueError:
            raise ValueError(f"has {array.size} values, which do not fit the shape {self.shape}") from None

    @property
    def may_be_absent(self) -> bool:
        return self.default is not None or None in self.shape
