"""Which job runs next and on which node, and what becomes due as time passes."""
