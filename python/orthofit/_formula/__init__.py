"""Formulas, from their text to the inputs and the terms of a model.

`text` cuts a formula into factors, and `syntax` cuts a factor's code into parts. `binding` decides
what each name means, and `endogeneity` checks the roles of the terms beside instruments.
`evaluation` makes the one pass over those parts. In it, `steps` and `integers` decide what each
operation sees; `gaps`, `shifts` and `transforms` compute the operations that need care; and
`probing` tries out those that are unknown. `variables` keeps what the pass learnt, and `formula`
puts the variables together as a model's rows and terms.
"""
