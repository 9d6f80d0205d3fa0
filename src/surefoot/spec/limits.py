"""The stated limits. docs/limits.md lists them for users."""

MAX_JOBS_PER_BATCH = 1_000_000_000
MAX_SUBMISSION_BYTES = 1 << 30
MAX_SUBMISSION_LINE_BYTES = 32 << 20
MAX_REQUEST_BYTES = 1 << 20
# Linux takes 128 KiB per argument or variable, less the variable's name.
MAX_VALUE_BYTES = (128 << 10) - 64
MAX_NAME_CHARACTERS = 200
DEFAULT_LOG_BYTES = 256 << 20
MAX_LOSSES_PER_JOB = 5
