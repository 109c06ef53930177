"""The keys of a record that are not ordinary metrics."""

# Each format's step, in order of preference.
STEP_FIELDS = (
    "step",
    "current_steps",
    "global_step/max_steps",
    "steps[global_step/max_steps]",
    "iteration",
    "global_step",
)
# These hold text such as "5/100".
FRACTION_FIELDS = frozenset({"global_step/max_steps", "steps[global_step/max_steps]", "iteration"})
FRACTION_TOTAL = "/max_steps"  # the column that gets the 100
# Progress that nothing reads, so it is not parsed.
UNREAD_FIELDS = frozenset({"percentage", "remaining_time"})
PROGRESS_FIELDS = frozenset(
    {*STEP_FIELDS, FRACTION_TOTAL, "total_steps", "elapsed_time", *UNREAD_FIELDS} - {"iteration"}
)
# The Trainer adds these to every record, so they are no result of training.
STAMPED_FIELDS = frozenset({"epoch", "num_input_tokens_seen", "total_tokens"})
LLAMA_FACTORY_STEP = "current_steps"
