# The order in which the steps of an any_order are taken.

uint32[] steps
