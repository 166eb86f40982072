"""Weighted sums of the norms that rules measure noise in."""

from collections.abc import Callable

from detmpi.arrays import Floats
from detmpi.operators import Dense, Diagonal, Operator

Term = tuple[float, Operator]


class Sum(Operator):
    """Of operators that are too large to add up."""

    def __init__(self, terms: list[Term]) -> None:
        self.terms, self.dimension = terms, terms[0][1].dimension

    def apply(self, vectors: Floats) -> Floats:
        return sum((weight * term.apply(vectors) for weight, term in self.terms), 0 * vectors)

    def diagonal(self) -> Floats:
        first, *rest = (weight * term.diagonal() for weight, term in self.terms)
        return sum(rest, first)


def weighted_sum(*given: Term) -> Operator:
    terms = [(weight, term) for weight, term in given if weight]
    if len(terms) == 1 and terms[0][0] == 1:
        return terms[0][1]
    total = Sum(terms)
    if all(isinstance(term, Diagonal) for _, term in terms):
        return Diagonal(total.diagonal(), total.dimension)
    return Dense(total.dense()) if any(isinstance(term, Dense) for _, term in terms) else total


def each_client(top: Callable[[Operator], Floats], norm: Operator) -> Floats:
    """A sum cannot be sent to the clients. Its terms can, and their tops add up to a bound."""
    if not isinstance(norm, Sum):
        return top(norm)
    first, *rest = (weight * each_client(top, term) for weight, term in norm.terms)
    return sum(rest, first)
