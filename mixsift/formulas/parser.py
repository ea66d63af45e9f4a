"""lme4's formula grammar, on formulaic's parser and term algebra.

formulaic builds the tree and expands `*`, `:`, `/` and `%in%`. It is handed R's lexemes, with each
call as one opaque variable, so none of the text ever reaches Python's `eval`.
"""

import functools
import operator
import warnings
from collections.abc import Collection, Iterable, Iterator, MutableMapping, Sequence
from typing import Any, TypeAlias

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import ASTNode, Factor, Operator, OrderedSet, Token
from formulaic.parser.types import Term as Product

from mixsift import limits
from mixsift.covariances.choice import COVARIANCES
from mixsift.covariances.residual import RESIDUALS, SEARCHED
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.expressions import Expression
from mixsift.formulas.lexemes import Lexeme, as_variable, quoted, spell, split, syntax_error, variable_end
from mixsift.formulas.terms import INTERCEPT, SUB_MODELS, Bar, Formula, Part, Repeated, Term

_BARS = ("|", "||")
_OF_RESIDUALS = ("repeated", "se")
_OPERATORS = ("+", "-", "*", "/", ":", "^", "%in%", *_BARS)
Node: TypeAlias = Token | ASTNode


def _within(inner: OrderedSet[Product], outer: OrderedSet[Product]) -> OrderedSet[Product]:
    """R's `%in%`: each term on the left times every variable on the right."""
    whole = functools.reduce(operator.mul, outer)
    return OrderedSet(each * whole for each in inner)


class _Resolver(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        algebra = [each for each in super().operators if each.symbol in ("+", "-", "*", "/", ":")]
        return [
            *algebra,
            Operator("in", arity=2, precedence=250, associativity="left", to_terms=_within),
            Operator("^", arity=2, precedence=500, associativity="left"),
            *(Operator(bar, arity=2, precedence=50, associativity="left") for bar in _BARS),
        ]


class _Parser(DefaultFormulaParser):
    def get_tokens_from_formula(self, formula: str, *, context: MutableMapping[str, Any]) -> Iterable[Token]:
        return _tokens(formula, context["right side"])


_PARSER = _Parser(operator_resolver=_Resolver())


def parse(
    text: str, columns: Iterable[object] | None = None, variable_order: Sequence[str] = (), own: Collection[str] = ()
) -> Formula:
    """The formula that `text` means in R.

    `columns` are what `.` stands for. Variables within a term are put in `variable_order`, and then
    in order of appearance, so that `a:b` and `b:a` are one term. The caller's `own`
    functions keep their names, even if a sub-model or a covariance has one of them.
    """
    if not isinstance(text, str):
        raise MixsiftError(f"The formula must be text, such as 'y ~ x + (1 | g)', not {type(text).__name__}.")
    response, right = sides(text)
    outcome = Expression.of(as_variable(response))
    others = None if columns is None else [str(name) for name in columns if str(name) not in outcome.columns]
    expansion = _Expansion(text, others, {variable: rank for rank, variable in enumerate(variable_order)}, own)
    mean = expansion.part(right)
    formula = Formula(outcome.text, mean.terms, offsets=mean.offsets).changed(
        bars=_in_order(expansion.bars),
        parts=tuple(expansion.parts[name] for name in SUB_MODELS if name in expansion.parts),
        repeated=expansion.repeated,
        known=expansion.known,
    )
    if formula.known and (formula.repeated or formula.parts):
        other = "repeated" if formula.repeated else formula.parts[0].name
        raise MixsiftError(f"se() says that the residuals are known and independent, so {other}() cannot join it.")
    for variable in formula.predictors:
        if variable.startswith("offset("):
            raise MixsiftError(f"{variable} must be added on its own, outside interactions and random terms.")
        if variable == formula.response:
            raise MixsiftError(f"The response {variable} is also a predictor.")
    return formula


def _in_order(bars: Iterable[Bar]) -> tuple[Bar, ...]:
    return tuple(sorted(dict.fromkeys(bars), key=lambda bar: ("", *SUB_MODELS).index(bar.part)))


def sides(text: str) -> tuple[list[Lexeme], list[Lexeme]]:
    """The lexemes left and right of the tilde."""
    lexemes = split(text)
    tildes = [index for index, lexeme in enumerate(lexemes) if lexeme.is_symbol("~")]
    if not tildes:
        raise syntax_error(text, 0, "The formula needs a ~ after its response, as in y ~ x.")
    tilde = tildes[0]
    if len(tildes) > 1:
        raise syntax_error(text, lexemes[tildes[1]].start, "A formula has only one ~.")
    if tilde in (0, len(lexemes) - 1):
        missing = "a response before" if tilde == 0 else "terms after"
        raise syntax_error(text, lexemes[tilde].start, f"The formula needs {missing} the ~.")
    if sum(each.is_symbol("(") - each.is_symbol(")") for each in lexemes[:tilde]):
        raise syntax_error(text, lexemes[tilde].start, "The ~ cannot stand inside parentheses.")
    return lexemes[:tilde], lexemes[tilde + 1 :]


def _tokens(source: str, lexemes: Sequence[Lexeme]) -> Iterator[Token]:
    """formulaic's tokens, after checking that operands and operators alternate."""
    index, depth, wants_operand = 0, 0, True
    while index < len(lexemes):
        lexeme, end = lexemes[index], index + 1
        text, kind = lexeme.text, "operator"
        if lexeme.kind != "symbol" or text == "(":
            if not wants_operand:
                raise syntax_error(
                    source, lexeme.start, "An operator such as + is missing here. A name with spaces needs `backticks`."
                )
            if lexeme.kind == "name":
                end = variable_end(lexemes, index)
                if (
                    end > index + 3
                    and text not in (*SUB_MODELS, *COVARIANCES, *_OF_RESIDUALS)
                    and lexemes[index + 2].text in "01"
                    and any(each.is_symbol(*_BARS) for each in lexemes[index:end])
                ):
                    raise syntax_error(source, lexemes[index + 1].start, "A + is missing before this random term.")
                text, kind = spell(lexemes[index:end]), "name"
            elif lexeme.kind in ("string", "constant"):
                raise syntax_error(source, lexeme.start, "A constant is not a term. Column names take `backticks`.")
            else:
                kind = "value" if lexeme.kind == "number" else "context"
            wants_operand = kind == "context"
        elif text not in (*_OPERATORS, ")"):
            raise syntax_error(source, lexeme.start, f"{text} works only inside a call, as in I(x > 2).")
        elif wants_operand and not (text in "+-" and (index == 0 or lexemes[index - 1].is_symbol("("))):
            raise syntax_error(source, lexeme.start, f"A term is missing before this {text}.")
        elif text == ")":
            kind = "context"
        elif text in _BARS and depth == 0:
            raise syntax_error(source, lexeme.start, "A random term needs parentheses, as in (1 | group).")
        else:
            wants_operand = True
            if text == "+" and end < len(lexemes) and lexemes[end].is_symbol("+", "-"):
                text, end = lexemes[end].text, end + 1
        depth += lexeme.is_symbol("(") - lexeme.is_symbol(")")
        yield Token(
            text.strip("%") if kind == "operator" else text, kind=kind, source=source, source_start=lexeme.start
        )
        index = end
    if wants_operand:
        raise syntax_error(source, lexemes[-1].start, "A term is missing after this.")


def _limit_depth(tree: Node) -> None:
    """Refuse a tree too deep to walk. A long sum is walked in a loop, so it does not count."""
    waiting = [(tree, 0)]
    while waiting:
        node, depth = waiting.pop()
        if depth > 3 * limits.FORMULA_NESTING:
            raise MixsiftError(f"A term chains more than {3 * limits.FORMULA_NESTING} operators, which is the limit.")
        if isinstance(node, ASTNode):
            waiting += [(each, depth + (node.operator.symbol not in "+-")) for each in node.args]


class _Expansion:
    """Expands a tree into terms, setting bar terms and the intercept aside as R does."""

    def __init__(
        self, source: str, others: list[str] | None, order: dict[str, int], own: Collection[str], name: str = ""
    ) -> None:
        self.source, self.others, self.order, self.own, self.name = source, others, order, own, name
        self.bars: list[Bar] = []
        self.parts: dict[str, Part] = {}
        self.repeated: Repeated | None = None
        self.known = ""

    def part(self, lexemes: Sequence[Lexeme]) -> Part:
        """The fixed terms and offsets of a right side."""
        tree = _PARSER.get_ast(self.source, context={"right side": lexemes})
        assert tree is not None
        _limit_depth(tree)
        terms = self.sum(tree, top=True)
        offsets = tuple(term[0] for term in terms if len(term) == 1 and term[0].startswith("offset("))
        return Part(self.name, tuple(term for term in terms if len(term) != 1 or term[0] not in offsets), offsets)

    def _set_aside(self, token: Token, is_added: bool) -> bool:
        """Take in a sub-model or a structured random term, if the token is one."""
        name, is_call, _ = token.token.partition("(")
        if is_call and name in _OF_RESIDUALS and name not in self.own:
            if not is_added or self.name or (self.known if name == "se" else self.repeated):
                raise self._error(token, f"{name}() must be added on its own, only once, and outside any sub-model.")
            (self._take_known if name == "se" else self._take_repeated)(token, split(token.token)[2:-1])
            return True
        if not is_call or name in self.own or name not in (*SUB_MODELS, *COVARIANCES):
            return False
        if not is_added or (name in SUB_MODELS and (self.name or name in self.parts)):
            raise self._error(token, f"{name}() must be added on its own{', and only once' * (name in SUB_MODELS)}.")
        call = split(token.token)[1:]
        if len(call) == 2:
            raise self._error(token, f"{name}() needs terms.")
        inner = _Expansion(token.token, self.others, self.order, self.own, name if name in SUB_MODELS else self.name)
        if name in SUB_MODELS:
            self.parts[name] = inner.part(call[1:-1])
            self.bars += inner.bars
        else:
            self.bars += inner._structured(name, call)
        return True

    def _take_known(self, token: Token, inside: list[Lexeme]) -> None:
        if not inside or len(_arguments(inside)) > 1:
            raise self._error(token, "se() takes one column: each row's standard error.")
        self.known = Expression.of(as_variable(inside)).text

    def _take_repeated(self, token: Token, inside: list[Lexeme]) -> None:
        (term, *rest), usage = (
            _arguments(inside),
            'Write this as repeated(visit | subject) or repeated(visit | subject, "un").',
        )
        bar = variable_end(term, 0) if term and term[0].kind == "name" else len(term)
        if len(rest) > 1 or bar + 1 >= len(term) or not term[bar].is_symbol("|"):
            raise self._error(token, usage)
        subjects = _Expansion(token.token, None, {}, self.own)
        tree = _PARSER.get_ast(token.token, context={"right side": term[bar + 1 :]})
        assert tree is not None
        _limit_depth(tree)
        named = rest[0] if rest else []
        named = named[2:] if [each.text for each in named[:2]] == ["type", "="] else named
        listed = _arguments(named[2:-1]) if [each.text for each in named[:2]] == ["c", "("] else [named] * len(rest)
        if any(len(each) != 1 or each[0].kind != "string" for each in listed):
            raise self._error(token, f"{usage} A type stands in quotes.")
        types = dict.fromkeys(each[0].text.lower() for each in listed)
        for name in types.keys() - RESIDUALS.keys():
            raise unknown("type of repeated() called", name, RESIDUALS)
        self.repeated = Repeated.of(Expression.of(spell(term[:bar])).text, subjects._groups(tree)[-1], types)

    def _structured(self, name: str, call: list[Lexeme]) -> list[Bar]:
        hom = None
        if [each.text for each in call[-5:-2]] == [",", "hom", "="] and call[-2].text in ("TRUE", "FALSE", "T", "F"):
            hom, call = call[-2].text.startswith("T"), [*call[:-5], call[-1]]
        is_plain = COVARIANCES[name].is_free
        if self.part(call).terms != (INTERCEPT,) or not all(bar.correlated for bar in self.bars) or not self.bars:
            raise syntax_error(self.source, 0, f"Write this random term as {name}(effects | group).")
        if is_plain and hom:
            raise syntax_error(self.source, 0, f"{name}() cannot have equal variances.")
        options: dict[str, Any] = {} if is_plain else {"structure": name, "hom": hom}
        return [bar._replace(**options).with_terms(bar.terms) for bar in self.bars]

    def sum(self, node: Node, *, top: bool) -> tuple[Term, ...]:
        """The terms of a right side or of a bar's left side: the intercept, then by degree."""
        intercept = [True]
        products = self._additive(node, intercept, top)
        terms = [tuple(sorted(_variables(product), key=self.order.__getitem__)) for product in products]
        return (INTERCEPT,) * intercept[-1] + tuple(sorted(terms, key=len))

    def _additive(self, node: Node, intercept: list[bool], top: bool, adding: bool = True) -> OrderedSet[Product]:
        signed = []
        while isinstance(node, ASTNode) and node.operator.symbol in ("+", "-"):
            *rest, last = node.args
            signed.append((node.operator.symbol == "+", last))
            if not rest:
                break
            node = rest[0]
        else:
            signed.append((True, node))
        products: dict[Product, None] = {}
        for plus, part in reversed(signed):
            for product in self._operand(part, intercept, top, adding == plus):
                if plus:
                    products.setdefault(product)
                else:
                    products.pop(product, None)
            self._limit(len(products) + len(self.bars))
        return OrderedSet(products)

    def _operand(self, node: Node, intercept: list[bool], top: bool, adding: bool) -> OrderedSet[Product]:
        if isinstance(node, Token):
            return OrderedSet() if self._set_aside(node, top and adding) else self._leaf(node, intercept, adding)
        symbol = node.operator.symbol
        if symbol in ("+", "-"):
            return self._additive(node, intercept, top, adding)
        left, right = node.args
        if symbol in _BARS:
            if not (top and adding):
                raise self._error(node, "A random term must be added on its own, as in y ~ x + (1 | group).")
            self._add_bars(left, right, correlated=symbol == "|")
            return OrderedSet()
        first = self._operand(left, intercept, False, adding)
        if symbol == "^":
            return self._power(first, right)
        second = self._operand(right, intercept, False, adding)
        if not first or not second:
            raise self._error(
                right if first else left, f"A number cannot be used with {symbol} here. Use I() for arithmetic."
            )
        if symbol in ("*", ":") and len(first) == 1 and set(first) == set(second):
            _warn_of_no_power(first)
        self._limit(len(first) * len(second) // 50)
        products: OrderedSet[Product] = node.operator.to_terms(first, second)
        self._limit(len(products))
        return products

    def _leaf(self, token: Token, intercept: list[bool], adding: bool) -> OrderedSet[Product]:
        if token.kind is Token.Kind.VALUE:
            if float(token.token) not in (0, 1):
                raise self._error(
                    token, "Only 0 and 1 can be terms. Use I() for arithmetic, or `backticks` for a name."
                )
            intercept.append(bool(float(token.token)) == adding)
            return OrderedSet()
        if token.token.startswith("offset(") and not adding:
            raise self._error(token, "R would add this offset despite the minus sign. Write offset(-x) to subtract x.")
        if token.token != ".":
            variables = [Expression.of(token.token).text]
        elif self.others is None:
            raise self._error(token, "A dot stands for the other columns, so it needs the data.")
        else:
            variables = [quoted(name) for name in self.others]
        for variable in variables:
            self.order.setdefault(variable, len(self.order))
        return OrderedSet(Product([Factor(variable)]) for variable in variables)

    def _power(self, base: OrderedSet[Product], exponent: Node) -> OrderedSet[Product]:
        if not (isinstance(exponent, Token) and exponent.token.isdigit() and int(exponent.token[:9]) > 0):
            raise self._error(
                exponent, "^ takes a whole number, the highest order of interaction. For a power use I(x^2)."
            )
        if len(base) == 1 and int(exponent.token[:9]) > 1:
            _warn_of_no_power(base, exponent.token)
        products = base
        for _ in range(min(int(exponent.token[:9]), len(base)) - 1):
            self._limit(len(products) * len(base) // 50)
            products = OrderedSet(low * high for low in base for high in products)
            self._limit(len(products))
        return products

    def _add_bars(self, left: Node, right: Node, *, correlated: bool) -> None:
        terms = self.sum(left, top=False)
        if not terms:
            raise self._error(left, "This random term has no effects.")
        self.bars += [Bar(terms, group, correlated, part=self.name) for group in self._groups(right)]

    def _groups(self, node: Node) -> list[Term]:
        """`a/b` is `a` and `b:a`, as lme4 spells them."""
        if isinstance(node, Token):
            if node.kind is Token.Kind.NAME and node.token != ".":
                return [(Expression.of(node.token).text,)]
        elif node.operator.symbol in (":", "/"):
            outer, inner = map(self._groups, node.args)
            if node.operator.symbol == "/":
                return outer + [tuple(dict.fromkeys(each + outer[-1])) for each in inner]
            return [tuple(dict.fromkeys(first + second)) for first in outer for second in inner]
        raise self._error(node, "Right of a bar stands a column, a:b or a/b. Give crossed groups a random term each.")

    def _limit(self, count: int) -> None:
        if count > limits.FORMULA_TERMS:
            raise MixsiftError(f"The formula expands to more than {limits.FORMULA_TERMS:,} terms, which is the limit.")

    def _error(self, node: Node, cause: str) -> MixsiftError:
        while isinstance(node, ASTNode):
            node = next(iter(node.args))
        return syntax_error(self.source, node.source_start or 0, cause)


def _arguments(inside: Sequence[Lexeme]) -> list[list[Lexeme]]:
    found, depth = [list[Lexeme]()], 0
    for each in inside:
        depth += each.is_symbol("(") - each.is_symbol(")")
        if each.is_symbol(",") and not depth:
            found.append([])
        else:
            found[-1].append(each)
    return found


def _warn_of_no_power(base: OrderedSet[Product], exponent: str = "2") -> None:
    name = ":".join(_variables(next(iter(base))))
    warnings.warn(
        f"In a formula, {name} crossed with itself is just {name}. For a power, write I({name}^{exponent}).",
        stacklevel=2,
    )


def _variables(product: Product) -> list[str]:
    return [factor.expr for factor in product.factors]


def parse_terms(text: str, within: Formula) -> Formula:
    """Terms typed on their own, such as an entry of `keep`, spelled as `within` spells them."""
    own = {variable.partition("(")[0] for variable in within.predictors if "(" in variable}
    return parse(f"{within.response} ~ {text}", variable_order=within.predictors, own=own)


def union(formulas: Sequence[Formula]) -> Formula:
    """The formula with every term of `formulas`."""

    def merged(parts: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(functools.reduce(tuple.__add__, parts)))

    if len({formula.response for formula in formulas}) > 1:
        raise MixsiftError("Formulas with different responses cannot be ranked against each other.")

    def joined(name: str) -> Part:
        parts = [formula.part(name) for formula in formulas]
        terms = sorted(merged(each.terms for each in parts), key=len)
        return Part(name, tuple(terms), merged(each.offsets for each in parts))

    present = [name for name in SUB_MODELS if any(each.has(name) for each in formulas)]
    bars, (mean, *parts) = _in_order(merged(each.bars for each in formulas)), map(joined, ("", *present))
    return Formula(formulas[0].response, mean.terms, bars, mean.offsets, (), *_shared_residuals(formulas)).changed(
        parts=tuple(parts)
    )


def _shared_residuals(formulas: Sequence[Formula]) -> tuple[Repeated | None, str]:
    terms = [formula.repeated for formula in formulas if formula.repeated]
    if len({formula.known for formula in formulas}) > 1 or len({(each.visit, each.group) for each in terms}) > 1:
        raise MixsiftError("Formulas that are ranked together need the same se(), and the same visits and subjects.")
    types = dict.fromkeys(name for each in terms for name in each.types or ["un"])
    return Repeated.of(terms[0].visit, terms[0].group, types) if terms else None, formulas[0].known


def each_type(term: Repeated, *, searched: bool) -> list[Repeated]:
    """The term with each of its types. With none named, that is all that a search tries, and otherwise `un`."""
    if term.types[1:] and not searched:
        raise MixsiftError(f"{term} names several types, and one model has one. Name one, or rank them with select.")
    return [term._replace(structure=name) for name in term.types or (SEARCHED if searched else ["un"])]
