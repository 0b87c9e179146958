from tests.support.minio import aws_variables, minio  # noqa: F401
from tests.support.stand_in import stand_in, stand_in_channel, stand_in_client  # noqa: F401
