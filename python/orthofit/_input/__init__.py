"""Reading what users pass: arrays, tables, options and folds."""
