"""The built-in tools. Each can sample a goal that it serves, and is really run for its result."""

import calendar
import operator
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from functools import partial
from random import Random
from typing import Any, NamedTuple

import phonenumbers
from babel.dates import format_date

from endonym.checks.format_rules import text_length
from endonym.text.languages import locale_of, weekday

Arguments = dict[str, Any]

_OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_OPERATION_WORDS = {"add": "plus", "subtract": "minus", "multiply": "times", "divide": "divided by"}
_UNIT_SIZES = (  # lengths, weights and areas
    {"kilometres": 1000, "miles": 1609.344, "metres": 1, "feet": 0.3048, "inches": 0.0254},
    {"kilograms": 1, "pounds": 0.45359237, "grams": 0.001, "ounces": 0.028349523125},
    {"hectares": 1, "acres": 0.40468564224},
)
_ROMAN_VALUES = {"M": 1000, "CM": 900, "D": 500, "CD": 400, "C": 100, "XC": 90, "L": 50, "XL": 40}
_ROMAN_VALUES |= {"X": 10, "IX": 9, "V": 5, "IV": 4, "I": 1}


class ToolScenario(NamedTuple):
    """The inputs from which a user's goal is sampled."""

    rng: Random
    today: date
    sentence: str
    """A real sentence in the language."""


class Tool(NamedTuple):
    """A tool that generated conversations can offer to the assistant."""

    definition: dict[str, Any]
    """The name, description and JSON schema of parameters that the model is shown."""
    sample_goal: Callable[[ToolScenario], tuple[str, Arguments]]
    """Returns what a user wants, in English, and the arguments of the right call."""
    run: Callable[[Arguments], dict[str, Any]] | None = None
    """Returns the result of a call. It is None for a user's tool, which has only a definition."""

    @property
    def name(self) -> str:
        """The name by which the model calls the tool."""
        return self.definition["name"]


def sample_future_day(scenario: ToolScenario) -> tuple[str, str]:
    """Return a phrase for a future day, such as "the coming Friday", and its ISO date."""
    rng, today = scenario.rng, scenario.today
    days, weeks, days_to_weekday = rng.randint(3, 20), rng.randint(2, 6), rng.randint(2, 6)
    distant_day = today + timedelta(rng.randint(30, 400))
    days_ahead = {
        "tomorrow": 1,
        "the day after tomorrow": 2,
        f"the day {days} days from today": days,
        f"the day {weeks} weeks from today": 7 * weeks,
        f"the coming {weekday(today + timedelta(days_to_weekday), 'eng')}": days_to_weekday,
        format_date(distant_day, "d MMMM y", "en"): (distant_day - today).days,
    }
    phrase = rng.choice(list(days_ahead))
    return phrase, (today + timedelta(days_ahead[phrase])).isoformat()


def _define(name: str, description: str, **parameters: Any) -> dict[str, Any]:
    """Build a tool definition. Each parameter is required, and is a JSON schema or a type name."""
    properties = {
        key: {"type": schema} if isinstance(schema, str) else schema
        for key, schema in parameters.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "parameters": schema}


def _enum(values: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(values)}


def _sample_calculation(scenario: ToolScenario) -> tuple[str, Arguments]:
    first, second = scenario.rng.randint(1000, 99_999), scenario.rng.randint(12, 999)
    operation = scenario.rng.choice(list(_OPERATIONS))
    arguments = {"first": first, "operation": operation, "second": second}
    return f"What {first} {_OPERATION_WORDS[operation]} {second} is.", arguments


def _calculate(arguments: Arguments) -> dict[str, Any]:
    operation = _OPERATIONS[arguments["operation"]]
    return {"result": round(operation(arguments["first"], arguments["second"]), 3)}


def _sample_conversion(scenario: ToolScenario) -> tuple[str, Arguments]:
    source, target = scenario.rng.sample(list(scenario.rng.choice(_UNIT_SIZES)), 2)
    value = scenario.rng.randint(2, 900)
    return f"What {value} {source} is in {target}.", {"value": value, "from": source, "to": target}


def _convert_units(arguments: Arguments) -> dict[str, Any]:
    sizes = next(sizes for sizes in _UNIT_SIZES if arguments["from"] in sizes)
    value = arguments["value"] * sizes[arguments["from"]] / sizes[arguments["to"]]
    return {"value": float(f"{value:.6g}"), "unit": arguments["to"]}


def _sample_date_goal(template: str, scenario: ToolScenario) -> tuple[str, Arguments]:
    phrase, day = sample_future_day(scenario)
    return template.format(phrase), {"date": day}


def _week_number(arguments: Arguments) -> dict[str, Any]:
    return {"week": date.fromisoformat(arguments["date"]).isocalendar().week}


def _days_left_in_year(arguments: Arguments) -> dict[str, Any]:
    day = date.fromisoformat(arguments["date"])
    days_in_year = 366 if calendar.isleap(day.year) else 365
    return {"days_left": days_in_year - day.timetuple().tm_yday}


def _sample_loan(scenario: ToolScenario) -> tuple[str, Arguments]:
    amount = 500 * scenario.rng.randint(2, 80)
    percent = scenario.rng.randint(2, 15)
    months = 6 * scenario.rng.randint(2, 20)
    goal = f"The monthly payment on a loan of {amount} over {months} months at {percent}% a year."
    return goal, {"amount": amount, "yearly_percent": percent, "months": months}


def _loan_payment(arguments: Arguments) -> dict[str, Any]:
    interest = arguments["yearly_percent"] / 1200  # per month, as a fraction
    payment = arguments["amount"] * interest / (1 - (1 + interest) ** -arguments["months"])
    return {"payment": round(payment, 2)}


def _sample_country(scenario: ToolScenario) -> tuple[str, Arguments]:
    names = locale_of("eng").territories
    code = scenario.rng.choice(sorted(phonenumbers.SUPPORTED_REGIONS & set(names)))
    return f"The international dialling code of {names[code]}.", {"country": code}


def _dialling_code(arguments: Arguments) -> dict[str, Any]:
    return {"code": f"+{phonenumbers.country_code_for_region(arguments['country'].upper())}"}


def _sample_number_goal(
    template: str, maximum: int, scenario: ToolScenario
) -> tuple[str, Arguments]:
    number = scenario.rng.randint(40, maximum)
    return template.format(number), {"number": number}


def _prime_factors(arguments: Arguments) -> dict[str, Any]:
    remainder, factors = int(arguments["number"]), []
    for factor in range(2, remainder + 1):
        while remainder % factor == 0:
            remainder //= factor
            factors.append(factor)
    return {"factors": factors}


def _roman_numeral(arguments: Arguments) -> dict[str, Any]:
    remainder, numeral = int(arguments["number"]), ""
    for letters, value in _ROMAN_VALUES.items():
        count, remainder = divmod(remainder, value)
        numeral += letters * count
    return {"numeral": numeral}


def _sample_word_count(scenario: ToolScenario) -> tuple[str, Arguments]:
    text = scenario.sentence
    return f"How many words this has, quoted exactly: {text}", {"text": text}


def _count_words(arguments: Arguments) -> dict[str, Any]:
    return {"words": text_length(arguments["text"], "words")}


_DATE = {"type": "string", "format": "date", "description": "As YYYY-MM-DD."}
_UNIT = _enum(name for sizes in _UNIT_SIZES for name in sizes)
_COUNTRY = {"type": "string", "description": "Its two-letter ISO 3166 code."}

# fmt: off
BUILT_IN_TOOLS = [
    Tool(_define("calculate", "Add, subtract, multiply or divide two numbers.",
                 first="number", operation=_enum(_OPERATIONS), second="number"),
         _sample_calculation, _calculate),
    Tool(_define("convert_units", "Convert a length, a weight or an area.",
                 **{"value": "number", "from": _UNIT, "to": _UNIT}),
         _sample_conversion, _convert_units),
    Tool(_define("week_number", "The ISO week of the year that a date is in.", date=_DATE),
         partial(_sample_date_goal, "The number of the week of the year that {} is in."),
         _week_number),
    Tool(_define("days_left_in_year", "How many days of its year follow a date.", date=_DATE),
         partial(_sample_date_goal, "How many days of its year follow this day: {}."),
         _days_left_in_year),
    Tool(_define("loan_payment", "The monthly payment that repays a loan.",
                 amount="number", yearly_percent="number", months="integer"),
         _sample_loan, _loan_payment),
    Tool(_define("dialling_code", "A country's international telephone code.", country=_COUNTRY),
         _sample_country, _dialling_code),
    Tool(_define("prime_factors", "The prime factors of a whole number.", number="integer"),
         partial(_sample_number_goal, "The prime factors of {}.", 9999), _prime_factors),
    Tool(_define("roman_numeral", "Write a number in Roman numerals.", number="integer"),
         partial(_sample_number_goal, "How to write {} in Roman numerals.", 3999), _roman_numeral),
    Tool(_define("count_words", "Count the words between the spaces of a text.", text="string"),
         _sample_word_count, _count_words),
]
# fmt: on
