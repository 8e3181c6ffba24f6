"""File types (text, CSV, JSON, TensorBoard events), each decoded into batches of typed columns."""
