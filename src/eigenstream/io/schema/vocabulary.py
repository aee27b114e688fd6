"""What columns and fields are called: patterns for the whole of a name, as `words_of` gives it."""

import re

TIME_WORD = r"(time ?stamp|date ?time|time|date|epoch|elapsed|unix ?time|zeit|datum|temps|fecha)"
_UNIT = r"(s|sec|secs|seconds|ms|millis|us|µs|micros|ns|min|minutes|h|hours|utc|local|unix)"
_WHOSE = (
    r"(batch|sent|received?|server|device|gps|sys|system|log|local|utc|unix|source|event|rx|tx)"
)
#: Names of times that no sensor has.
CLOCK = (
    rf"({_WHOSE} ?)?((?!elapsed|temps){TIME_WORD} ?)+( ?(utc|local|unix))?"
    rf"|.*\btime ?stamp( {_UNIT})?"
    rf"|t stamp|millis|micros|uptime( {_UNIT})?|utc|hh ?mm( ?ss)?|zeitstempel|uhrzeit"
    r"|(created|updated|recorded|received|measured) at|last (changed|updated)"
)
#: Names of times that durations and temperatures have too, such as the soil's Ts, or T_min.
TIME_OR_READING = rf"ts|temps|(ts|t) {_UNIT}|elapsed( ?time)?( ?{_UNIT})?"
TIME = rf"{CLOCK}|{TIME_OR_READING}|({_WHOSE} ?)?({TIME_WORD} ?)+({_UNIT})?"
#: Names of times or counts, if the column rises.
TIME_HINT = (
    rf"{TIME}|.*\b({TIME_WORD}|doy|julian)\b.*|t|{_UNIT}|stamp|clock|rtc|when|created"
    r"|step|cycles?|sample|frame|ticks?|counter|no|nr|n"
)
COUNT_HINT = rf"{TIME_HINT}|.*(count|cnt|seq|idx)"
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
ID = r"(.* )?(id|uid|serial)"
LABEL = (
    r"(is )?(anomaly|anomalous|outlier|fault|faulty|failure|attack|change ?point|label|labels"
    r"|class)( (id|flag|label|number|type|code))?"
)
DATE_PART = (
    r"year|yyyy|month|day|hour|minute|second|quarter|weekday|doy|jday|day of (year|week|month)"
    r"|millitm|msecs?|(milli|micro|nano) ?sec(ond)?s?"
)
FINER_PART = r"hr|hh|mn|min|ss|sec"
YEAR = r"year|yyyy|yr|yy|y|a[nñ]n?o|ann[eé]e|jahr"
#: Names of a date's parts, when they stand beside each other and a year.
PART = (
    rf"{DATE_PART}|{YEAR}|{FINER_PART}|mo|mon|mm|dd|dy|da|d|h|m|mi|s"
    r"|mes|d[ií]a|hora|minuto|mois|jour|heure|monat|tag|stunde"
)
ASSET = r"(machine|device|asset|node|stations?|stn|unit|host|site|equipment|vehicle)"
_PLANT = (
    r"(plant|engine|pump|motor|turbine|room|meter|sensor|mote|serial|inverter|dev|board|logger)"
)
#: Names that say by themselves that a column holds machines. A bare "pump" may be its state.
MACHINE = rf"{ASSET}|({ASSET}|{_PLANT}) ?({_NUMBER}|name)"
VALUE = (
    r"((int|float|double|real|num|numeric|bool|boolean|raw|tag|sensor|measured|var|measure) ?)?"
    r"(value|val)( (int|float|double|real|bigint|bool|boolean))?|v|reading|measurement"
    r"|(mess)?wert|valor|valore|valeur|waarde"
)
VAGUE = r"name|id|key|n|k|path|type"
TAG = (
    rf"{VAGUE}|ch|topic|address|register|messstelle|messpunkt"
    r"|(tag|sensor|signal|channel|variable|var|field|metric|point|series|parameter|param|item"
    r"|entity|measure|measurement|attribute|property|datapoint) ?(name|id|path|key|type|index|no)?"
)
#: Names of tags that cannot be those of machines.
ONLY_TAG = r"(tag|signal|variable|field|metric|parameter) ?(name|path)?"
#: Of the names of tags, those under which whole numbers are tags and not readings.
NUMBERED = r".*(id|index|no|tag|ch|channel|point|item|series|address|register)"
#: Beside a column of values, whole numbers under such a name are tags and not readings.
NUMBERED_TAG = r"(sensor|variable|var|parameter|param|metric)( code)?|(tag|signal) code"
QUALITY = (
    r"(opc |data |value )?(quality|status|integrity|validity)( ?(code|flag))?|dataintegrity|q|qual"
    r"|qualität|(is )?(good|valid)"
)
PLACE = r"location|room|area|line|plant|building|source|pump|engine|motor|turbine"
#: Under such a name, 1/2/3 or 28:12:05 is an address and no time.
ADDRESS = r"(.* )?(tag|sensor|device|channel|address|mac|topic|register) ?(name|id|path)?"
#: Names of columns that hold words, and never readings.
TEXT = rf"(.* )?(mode|state|status|name|id|type|label|topic|location|{ASSET})|{TAG}"
CODES = r"(.* )?(status|state|code|flag|alarm|error|event|list|id)s?"
REMARK = r"|(comment|note|remark|description|annotation)s?"


def words_of(name: str) -> str:
    """A name in lower-case words, without punctuation."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))
