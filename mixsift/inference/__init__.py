"""All that is computed from one fitted model, as functions of a `Fitted`."""
