"""Makes the input of an exported model of sounds, from the `spectrogram` step in its description.

`samples` is mono, at the `sample_rate` of the `decode` step, and cut or padded to its `seconds`. Any `normalize` in the
description then follows, as in table_onnx.py.
"""

import tensorflow as tf


def log_mel(samples, rate, step):
    window, hop = round(step["window"] * rate), round(step["hop"] * rate)
    power = tf.abs(tf.signal.stft(samples, window, hop)) ** 2
    bands = tf.signal.linear_to_mel_weight_matrix(
        step["mels"], power.shape[-1], rate, step["min_hz"], step.get("max_hz", rate / 2)
    )
    return tf.math.log(power @ bands + 1e-6)[..., None].numpy()
