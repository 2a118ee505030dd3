"""What `pipe audit` checks of images, masks and boxes, as the registry finds it."""

from pipeline_cli.modalities.image.audit_checks.annotations import Annotations
from pipeline_cli.modalities.image.audit_checks.images import Images, Lookalikes

AUDIT_CHECKS = [Images(), Annotations(), Lookalikes()]
