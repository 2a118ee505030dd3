"""The step that turns a sound's samples into a spectrogram."""

from __future__ import annotations

import functools

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Name, Positive, Weight, option
from pipeline_cli.modalities.audio.kinds import MelBands, Samples, rate_of
from pipeline_cli.modalities.audio.mels import SILENCE, LogMel, frame_count
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel


class Spectrogram(Step):
    """Gives the natural logarithm of a sound's power in mel bands, plus 1e-6, as float32 [frames, mels, 1].

    It follows `tf.signal`: a periodic Hann window, frames that are not centred, an FFT of the next power of two, and
    HTK's mel scale on the power. Its result is then the default feature. Where a spec trains on `audio` itself, one is
    added, except for a `layers` or `python` model. Plots draw it with time to the right and pitch upwards.
    """

    name = "spectrogram"
    main = "mels"

    mels: Positive = option("The number of bands.", 40, le=1024)
    window: float = option("The seconds in each frame.", 0.025, gt=0, le=10)
    hop: float = option("The seconds from one frame to the next.", 0.01, gt=0, le=10)
    min_hz: Weight = option("Where the lowest band begins.", 0.0)
    max_hz: Weight | None = option("Where the highest band ends. By default, at half of the sample rate.", None)
    field: Name = option("The field with the samples.", "audio")
    into: Name = option("The field to write.", "spectrogram")
    sample_rate: Positive | None = option("For samples that do not come from `decode`.", None, le=10**6)

    def adds(self) -> list[str]:
        return [self.into]

    def _in_samples(self, rate: float) -> tuple[int, int]:
        return max(2, round(self.window * rate)), max(1, round(self.hop * rate))

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        field = flow.schema.need(self.field, ("field",))
        if field.dtype and (not field.is_float or len(field.shape or ()) != 1):
            hint = "Read the files with `decode: audio`." if field.is_text else "Scale integers with `rescale`."
            raise SpecError("invalid-value", f"'{self.field}' is {field}, not one run of floats", hint, ("field",))
        if field.dtype and not isinstance(field.kind, Samples) and not self.sample_rate:
            raise SpecError("missing-key", f"the rate of '{self.field}' is not known", "Give `sample_rate`.")
        own_rate = rate_of(field.kind)
        if own_rate and self.sample_rate not in (None, own_rate):
            message, hint = f"'{self.field}' has {own_rate:g} samples a second", "To resample, give this to `decode`."
            raise SpecError("invalid-value", message, hint, ("sample_rate",))
        frames = per_second = None
        if rate := own_rate or self.sample_rate:
            if not self.min_hz < (self.max_hz or rate / 2) <= rate / 2:
                message = f"the bands should rise from `min_hz` to at most {rate / 2:g} Hz, half of the sample rate"
                raise SpecError("invalid-value", message, at=("max_hz" if self.max_hz else "min_hz",))
            window, hop = self._in_samples(rate)
            frames = frame_count(field.sizes[0], window, hop) if field.is_static else None
            per_second = rate / hop
        return flow.writing(
            {self.into: Field("float32", (frames, self.mels, 1), MelBands(blank=SILENCE, rate=per_second))}
        )

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits([self.field], [self.into], takes="batch", costly=True, may_reshape=True)

    def transform(self, field: Field) -> LogMel:
        rate = float(rate_of(field.kind) or self.sample_rate or 0)
        return LogMel(rate, *self._in_samples(rate), self.mels, self.min_hz, self.max_hz or rate / 2)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        transform = self.transform(node.before.schema.fields[self.field])
        return BlockKernel(
            lambda block, allocate: {self.into: transform(block[self.field], functools.partial(allocate, self.into))}
        )
