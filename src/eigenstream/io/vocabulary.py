"""What columns and fields are called: patterns for the whole of a name, as `words_of` gives it."""

import re

TIME_WORD = r"(time ?stamp|date ?time|time|date|epoch|elapsed|unix ?time|zeit|datum|temps|fecha)"
_UNIT = r"(s|sec|secs|seconds|ms|millis|us|µs|micros|ns|min|minutes|h|hours|utc|local|unix)"
_WHOSE = (
    r"(batch|sent|received?|server|device|gps|sys|system|log|local|utc|unix|source|event|rx|tx)"
)
TIME = (
    rf"({_WHOSE} ?)?({TIME_WORD} ?)+({_UNIT})?|.*\btime ?stamp( {_UNIT})?|(ts|t|uptime) {_UNIT}"
    r"|ts|t stamp|millis|micros|uptime|utc|hh ?mm( ?ss)?|zeitstempel|uhrzeit"
    r"|(created|updated|recorded|received|measured) at|last (changed|updated)"
)
#: Names of times, if the column rises.
TIME_HINT = (
    rf".*\b({TIME_WORD}|doy|julian)\b.*|t|{_UNIT}"
    r"|step|cycles?|sample|frame|ticks?|counter|id|no|nr|n"
)
#: Names of times that are also those of temperatures, such as the sonic or the soil's Ts.
TIME_OR_TEMPERATURE = "ts|t s|temps"
SET_POINT = r".*\b(sp|set ?point|target|soll(wert)?)\b.*"
#: What is measured or set. Such a column is a sensor however evenly it rises.
QUANTITY = (
    r".*\b(temp(eratur[ae]?)?|press(ure)?|flow|speed|rpm|load|power|energy|[km]?wh|volume|m3"
    r"|total(i[sz]er)?|pulses|volt(age|s)?|current|humidity|weight|position|angle)\d*\b.*"
    rf"|{SET_POINT}"
)
AXIS = r"x (value|axis)( \d+)?"
_NUMBER = r"(id|no|nr|num|number)"
COUNTER = (
    r"index|idx|row|id|seq|sequence|record|unnamed \d+( \d+)?|(index )?level 0|index level \d+"
    r"|row ?names?|f ?cnt|time (in )?cycles"
    r"|(row|sample|record|seq|sequence|line|message|msg|packet|frame|scan|cycle|entry)"
    rf" ?({_NUMBER}|index|counter)"
)
LABEL = (
    r"(is )?(anomaly|anomalous|outlier|fault|faulty|failure|attack|change ?point|label|labels"
    r"|class)( (id|flag|label|number|type|code))?"
)
DATE_PART = (
    r"year|yyyy|month|day|hour|minute|second|weekday|doy|day of (year|week|month)"
    r"|millitm|msecs?|(milli|micro|nano) ?sec(ond)?s?"
)
_SHORT_DATE_PART = r"yr|yy|y|mo|mon|mm|dd|dy|d|jday|hr|hh|h|m|mn|min|s|ss|sec"
ASSET = r"(machine|device|asset|node|stations?|stn|unit|host|site|equipment|vehicle)"
_PLANT = r"(engine|pump|motor|turbine|room|meter|sensor|mote|serial|inverter|dev|board|logger)"
#: Names that say by themselves that a column holds machines. A bare "pump" may be its state.
MACHINE = rf"{ASSET}|({ASSET}|{_PLANT}) ?({_NUMBER}|name)"
PART = rf"|{DATE_PART}|{_SHORT_DATE_PART}|{MACHINE}|engine"
VALUE = (
    r"((int|float|double|real|num|numeric|bool|boolean|raw|tag|sensor|measured|var|measure) ?)?"
    r"(value|val)( (int|float|double|real|bigint|bool|boolean))?|v|reading|measurement"
    r"|(mess)?wert|valor|valore|valeur|waarde"
)
VAGUE = r"name|id|key|n|k|path|type"
TAG = (
    rf"{VAGUE}|ch|topic|address|register|messstelle"
    r"|(tag|sensor|signal|channel|variable|var|field|metric|point|series|parameter|param|item"
    r"|entity|measure|measurement|attribute|property|datapoint) ?(name|id|path|key|type|index|no)?"
)
#: Names of tags that cannot be those of machines.
ONLY_TAG = r"(tag|signal|variable|field|metric|parameter) ?(name|path)?"
#: Beside a column of values, whole numbers under such a name are tags and not readings.
NUMBERED_TAG = r"(sensor|variable|var|parameter|param|metric)( code)?|(tag|signal) code"
QUALITY = (
    r"(opc |data |value )?(quality|status|integrity|validity)( ?(code|flag))?|dataintegrity|q|qual"
    r"|qualität|(is )?(good|valid)"
)
PLACE = r"location|room|area|line|plant|building|source|pump|engine|motor|turbine"
#: Under such a name, 1/2/3 or 28:12:05 is an address and no time.
ADDRESS = r"(.* )?(tag|sensor|device|channel|address|mac|topic|register) ?(name|id|path)?"
REMARK = r"|(comment|note|remark|description|annotation)s?"


def words_of(name: str) -> str:
    """A name in lower-case words, without punctuation."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))
