"""The built-in tools. Each is really run, and can draw a request that it answers."""

import calendar
import operator
from collections.abc import Callable
from datetime import date, timedelta
from random import Random
from typing import Any, NamedTuple

import phonenumbers
from babel.dates import format_date

from endonym.checks.format_rules import length_in
from endonym.text.languages import locale_of, weekday

Arguments = dict[str, Any]

_OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_UNITS = (
    {"kilometres": 1000, "miles": 1609.344, "metres": 1, "feet": 0.3048, "inches": 0.0254},
    {"kilograms": 1, "pounds": 0.45359237, "grams": 0.001, "ounces": 0.028349523125},
    {"hectares": 1, "acres": 0.40468564224},
)
_ROMAN = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40}
_ROMAN |= {"X": 10, "IX": 9, "V": 5, "IV": 4, "I": 1}


class Scene(NamedTuple):
    chance: Random
    today: date
    sentence: str
    """A real one, in the language."""


class Tool(NamedTuple):
    declared: dict[str, Any]
    """Its name, description and parameters."""
    draw: Callable[[Scene], tuple[str, Arguments]]
    """What a user wants, in English, and the arguments that follow from it."""
    run: Callable[[Arguments], dict[str, Any]] | None = None


def some_day(scene: Scene) -> tuple[str, str]:
    """A day to come as people name it, and its date."""
    chance, today = scene.chance, scene.today
    days, weeks, soon = chance.randint(3, 20), chance.randint(2, 6), chance.randint(2, 6)
    far = today + timedelta(chance.randint(30, 400))
    ways = {
        "tomorrow": 1,
        "the day after tomorrow": 2,
        f"the day {days} days from today": days,
        f"the day {weeks} weeks from today": 7 * weeks,
        f"the coming {weekday(today + timedelta(soon), 'eng')}": soon,
        format_date(far, "d MMMM y", "en"): (far - today).days,
    }
    words = chance.choice(list(ways))
    return words, (today + timedelta(ways[words])).isoformat()


def _declared(name: str, description: str, **parameters: Any) -> dict[str, Any]:
    kinds = {
        key: {"type": kind} if isinstance(kind, str) else kind for key, kind in parameters.items()
    }
    schema = {"type": "object", "properties": kinds, "required": list(kinds)}
    return {"name": name, "description": description, "parameters": schema}


def _one_of(values: Any) -> dict[str, Any]:
    return {"type": "string", "enum": list(values)}


def _draw_sum(scene: Scene) -> tuple[str, Arguments]:
    first, second = scene.chance.randint(1000, 99_999), scene.chance.randint(12, 999)
    operation = scene.chance.choice(list(_OPERATIONS))
    sign = {"add": "plus", "subtract": "minus", "multiply": "times", "divide": "divided by"}
    arguments = {"first": first, "operation": operation, "second": second}
    return f"What {first} {sign[operation]} {second} is.", arguments


def _calculate(given: Arguments) -> dict[str, Any]:
    return {"result": round(_OPERATIONS[given["operation"]](given["first"], given["second"]), 3)}


def _draw_units(scene: Scene) -> tuple[str, Arguments]:
    one, other = scene.chance.sample(list(scene.chance.choice(_UNITS)), 2)
    value = scene.chance.randint(2, 900)
    return f"What {value} {one} is in {other}.", {"value": value, "from": one, "to": other}


def _convert(given: Arguments) -> dict[str, Any]:
    sizes = next(table for table in _UNITS if given["from"] in table)
    value = given["value"] * sizes[given["from"]] / sizes[given["to"]]
    return {"value": float(f"{value:.6g}"), "unit": given["to"]}


def _draw_day(wish: str) -> Callable[[Scene], tuple[str, Arguments]]:
    def draw(scene: Scene) -> tuple[str, Arguments]:
        words, day = some_day(scene)
        return wish.format(words), {"date": day}

    return draw


def _week(given: Arguments) -> dict[str, Any]:
    return {"week": date.fromisoformat(given["date"]).isocalendar().week}


def _days_left(given: Arguments) -> dict[str, Any]:
    day = date.fromisoformat(given["date"])
    return {"days_left": 365 + calendar.isleap(day.year) - day.timetuple().tm_yday}


def _draw_loan(scene: Scene) -> tuple[str, Arguments]:
    chance = scene.chance
    amount, rate, months = (
        500 * chance.randint(2, 80),
        chance.randint(2, 15),
        6 * chance.randint(2, 20),
    )
    wish = f"The monthly payment on a loan of {amount} over {months} months at {rate}% a year."
    return wish, {"amount": amount, "yearly_percent": rate, "months": months}


def _loan(given: Arguments) -> dict[str, Any]:
    rate = given["yearly_percent"] / 1200
    return {"payment": round(given["amount"] * rate / (1 - (1 + rate) ** -given["months"]), 2)}


def _draw_country(scene: Scene) -> tuple[str, Arguments]:
    names = locale_of("eng").territories
    code = scene.chance.choice(sorted(phonenumbers.SUPPORTED_REGIONS & set(names)))
    return f"The international dialling code of {names[code]}.", {"country": code}


def _dialling_code(given: Arguments) -> dict[str, Any]:
    return {"code": f"+{phonenumbers.country_code_for_region(given['country'].upper())}"}


def _draw_number(wish: str, most: int) -> Callable[[Scene], tuple[str, Arguments]]:
    return lambda scene: (wish.format(number := scene.chance.randint(40, most)), {"number": number})


def _factors(given: Arguments) -> dict[str, Any]:
    rest, factors = int(given["number"]), []
    for factor in range(2, rest + 1):
        while rest % factor == 0:
            rest //= factor
            factors.append(factor)
    return {"factors": factors}


def _roman(given: Arguments) -> dict[str, Any]:
    rest, numeral = int(given["number"]), ""
    for letters, value in _ROMAN.items():
        count, rest = divmod(rest, value)
        numeral += letters * count
    return {"numeral": numeral}


def _draw_text(scene: Scene) -> tuple[str, Arguments]:
    return f"How many words this has, quoted exactly: {scene.sentence}", {"text": scene.sentence}


_DATE = {"type": "string", "format": "date", "description": "As YYYY-MM-DD."}
_UNIT = _one_of(name for table in _UNITS for name in table)
_COUNTRY = {"type": "string", "description": "Its two-letter ISO 3166 code."}

# fmt: off
BUILT_IN = [
    Tool(_declared("calculate", "Add, subtract, multiply or divide two numbers.",
                   first="number", operation=_one_of(_OPERATIONS), second="number"),
         _draw_sum, _calculate),
    Tool(_declared("convert_units", "Convert a length, a weight or an area.",
                   **{"value": "number", "from": _UNIT, "to": _UNIT}),
         _draw_units, _convert),
    Tool(_declared("week_number", "The ISO week of the year that a date is in.", date=_DATE),
         _draw_day("The number of the week of the year that {} is in."), _week),
    Tool(_declared("days_left_in_year", "How many days of its year follow a date.", date=_DATE),
         _draw_day("How many days of its year follow this day: {}."), _days_left),
    Tool(_declared("loan_payment", "The monthly payment that repays a loan.",
                   amount="number", yearly_percent="number", months="integer"),
         _draw_loan, _loan),
    Tool(_declared("dialling_code", "A country's international telephone code.", country=_COUNTRY),
         _draw_country, _dialling_code),
    Tool(_declared("prime_factors", "The prime factors of a whole number.", number="integer"),
         _draw_number("The prime factors of {}.", 9999), _factors),
    Tool(_declared("roman_numeral", "Write a number in Roman numerals.", number="integer"),
         _draw_number("How to write {} in Roman numerals.", 3999), _roman),
    Tool(_declared("count_words", "Count the words between the spaces of a text.", text="string"),
         _draw_text, lambda given: {"words": length_in(given["text"], "words")}),
]
# fmt: on
