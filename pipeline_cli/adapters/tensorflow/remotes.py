"""Offers the tf.data service to the engine. The registry imports this only for a spec with `runtime.service`."""

from pipeline_cli.core.frameworks import import_tensorflow

import_tensorflow("`runtime.service`")

from pipeline_cli.adapters.tensorflow.service.client import Workers  # noqa: E402

REMOTES = (Workers,)
