"""Formulas, from their text to the inputs and the terms of a model.

`text` cuts a formula into factors, and `syntax` cuts a factor's code into parts. `binding` decides
what each name means. `evaluation` makes the one pass over those parts, in which `steps` and
`integers` decide what each operation sees, and `probing` tries out those that are unknown.
`variables` keeps what the pass learnt, and `formula` puts the variables together as a model's rows
and terms.
"""
