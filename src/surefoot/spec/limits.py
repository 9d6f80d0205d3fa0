"""The stated limits. docs/limits.md lists them for users."""

MAX_JOBS_PER_BATCH = 1_000_000_000
MAX_SUBMISSION_BYTES = 1 << 30
MAX_SUBMISSION_LINE_BYTES = 128 << 20
MAX_REQUEST_BYTES = 1 << 20
# Linux takes 128 KiB per argument or variable, less the variable's name.
MAX_VALUE_BYTES = (128 << 10) - 64
MAX_NAME_CHARACTERS = 200
DEFAULT_LOG_BYTES = 256 << 20
MAX_LOSSES_PER_JOB = 5
MAX_STEPS_PER_BATCH = 100_000
# Jobs, or frames, that are looked at one by one: for their files, or to pair them with others.
MAX_WALKED_JOBS = 10_000_000
MAX_DOCUMENT_BYTES = 32 << 20
MAX_DOCUMENT_DEPTH = 32
MAX_ALIASED_VALUES = 1_000_000
# A file up to this size is stored at submission, and travels whole in one request.
MAX_COPIED_BYTES = 1 << 20
DEFAULT_MAX_COPY_BYTES = 1 << 30
# Linux allows 100,000 mounts in a namespace, and each one slows the job's start.
MAX_MOUNTS_PER_JOB = 10_000
MAX_SNAPSHOT_BYTES = 256 << 20
# Jobs prefer a node that already holds an input of this size.
LARGE_BYTES = 64 << 10
MAX_NODES_PER_POOL = 10_000
MAX_POOL_NAME_CHARACTERS = 40
MAX_START_RETRIES = 100
MAX_START_LOGS = 8
MAX_PULL_SECONDS = 3600
# The end of a start step's output, of each of its log files, and of an engine's account.
MAX_EXCERPT_BYTES = 64 << 10
MIN_SECRET_BYTES = 4  # A shorter one, masked, would riddle a log and give itself away.
MAX_SECRET_BYTES = 16 << 10
MAX_FORM_BYTES = 32 << 20
MAX_SCHEDULE_BYTES = 1 << 20
MAX_SCHEDULES_PER_PROJECT = 100
MAX_PREVIEWED_JOBS = 10_000
MAX_CAUGHT_UP = 100
MAX_OPEN_REQUESTS = 256
MAX_LIVE_BATCHES_PER_USER = 10_000
