"""Generate Irish and English tool-calling conversations without a teacher model.

    python benchmarks/tool_rows.py COUNT > rows.jsonl

The templates are model-written. Their tools and requests differ from those of the `tool-contract`
task, so that task stays held out.
"""

import json
import sys
from random import Random
from typing import Any

from endonym.data.chat_formats import tool_call

VALUES: dict[str, list[Any]] = {
    "place": ["Luimneach", "Port Láirge", "Paris", "Leeds", "Trá Lí", "Oslo", "Inis", "Madrid"],
    "person": ["Aoife", "Seán", "Maria", "Pádraig", "Niamh", "Tom", "Oisín", "Clare"],
    "word": ["bord", "river", "fuinneog", "garden", "arán", "yellow", "cathaoir", "stone"],
    "code": [f"{a}{n}" for a in ("EI", "QX", "BK") for n in (104, 5521, 87, 39002)],
    "number": list(range(2, 99)),
}
# The name, what it does, each parameter with the kind of its values, and a request in each language.
TOOLS = [
    "find_hotel|Find a hotel in a city.|city=place|Aimsigh óstán dom i {city}.|Find me a hotel in {city}.",
    "call_contact|Phone a contact.|name=person|Cuir glao ar {name}, le do thoil.|Please ring {name}.",
    "define_word|Look a word up.|word=word|Cuardaigh {word} san fhoclóir.|Look up {word} in the dictionary.",
    "flight_status|Whether a flight is on time.|flight=code|An bhfuil eitilt {flight} in am?|Is flight {flight} on time?",
    "set_volume|Set the speaker's volume.|level=number|Cuir an fhuaim ag {level}.|Put the volume at {level}.",
    "order_pizza|Order pizzas.|count=number|Ordaigh {count} píotsa dom.|Order {count} pizzas for me.",
    "pay_friend|Pay somebody.|friend=person euros=number|Íoc {euros} euro le {friend}.|Pay {friend} {euros} euro.",
    "book_taxi|Book a taxi.|destination=place|Teastaíonn tacsaí uaim go {destination}.|I need a taxi to {destination}.",
    "cancel_booking|Cancel a booking.|reference=code|Cealaigh áirithint {reference}.|Cancel booking {reference}.",
    "dim_lights|Dim the lights, in percent.|percent=number|Ísligh na soilse go {percent}.|Dim the lights to {percent}.",
    "next_train|The next train.|origin=place platform=number|Cathain a fhágann traein {origin} ó ardán {platform}?|When does a train leave {origin} from platform {platform}?",
    "add_to_list|Add to the shopping list.|item=word|Cuir {item} ar mo liosta.|Add {item} to my list.",
]
QUESTIONS = [
    "Cad is óstán ann?|Áit a bhfanann daoine thar oíche.|What is a hotel?|A place where people stay overnight.",
    "Cad as a dhéantar píotsa?|As taos, trátaí agus cáis.|What is pizza made of?|Dough, tomato and cheese.",
    "Conas a eitlíonn eitleán?|Ardaíonn an t-aer a sciatháin.|How does a plane fly?|The air lifts its wings.",
    "Cén fáth a mbíonn an spéir gorm?|Scaipeann an t-aer solas gorm.|Why is the sky blue?|The air scatters blue light.",
    "Cad is foclóir ann?|Leabhar a mhíníonn focail.|What is a dictionary for?|It explains words.",
    "Cé mhéad lá atá i seachtain?|Seacht lá.|How many days are in a week?|Seven days.",
    "Inis dom faoi thraenacha.|Ritheann siad ar ráillí.|Tell me about trains.|They run on rails.",
    "Dia duit! Conas atá tú?|Tá mé go maith, go raibh maith agat.|Hello! How are you?|I am well, thank you.",
]
REFUSALS = "Tá brón orm, ní féidir liom é sin a dhéanamh.", "I am sorry, I cannot do that."


def tool_definition(line: str) -> dict[str, Any]:
    """Return the JSON-schema tool definition for a line of `TOOLS`."""
    name, description, parameters, *_ = line.split("|")
    kinds = dict(pair.split("=") for pair in parameters.split())
    types = {n: {"type": "integer" if k == "number" else "string"} for n, k in kinds.items()}
    schema = {"type": "object", "required": list(kinds), "properties": types}
    return {"name": name, "description": description, "parameters": schema}


def random_conversation(rng: Random) -> dict[str, Any]:
    """Return one random conversation, in one of the four tool-use conditions."""
    (kind,) = rng.choices(["fits", "none-fits", "not-needed", "no-manifest"], [4, 3, 2, 2])
    english = rng.random() < 0.3
    tool, *others = rng.sample(TOOLS, rng.randint(3, 4))
    name, _, parameters, *requests = tool.split("|")
    pairs = (pair.split("=") for pair in parameters.split())
    arguments = {parameter: rng.choice(VALUES[values]) for parameter, values in pairs}
    request, reply = requests[english].format(**arguments), {"content": REFUSALS[english]}
    if kind == "fits":
        others.insert(rng.randint(0, len(others)), tool)
        reply = {"tool_calls": [tool_call(name, arguments)]}
    elif kind == "not-needed" or (kind == "no-manifest" and rng.random() < 0.3):
        request, reply["content"] = rng.choice(QUESTIONS).split("|")[2 * english :][:2]
    return {
        "kind": kind,
        "language": "eng" if english else "gle",
        "messages": [{"role": "user", "content": request}, {"role": "assistant", **reply}],
        "tools": [] if kind == "no-manifest" else list(map(tool_definition, others)),
    }


if __name__ == "__main__":
    rng = Random(0)
    for _ in range(int(sys.argv[1])):
        print(json.dumps(random_conversation(rng), ensure_ascii=False))
