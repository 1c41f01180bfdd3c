/* Errors, and the text of what threads wrote to the fault and output channels. */

static __thread char lanewise_message[8192];

__attribute__((format(printf, 1, 2))) static void lanewise_say(const char *format, ...) {
    size_t used = strlen(lanewise_message);
    va_list items;
    va_start(items, format);
    vsnprintf(lanewise_message + used, sizeof lanewise_message - used, format, items);
    va_end(items);
}

#define LANEWISE_FAIL(status, ...) (lanewise_message[0] = 0, lanewise_say(__VA_ARGS__), (int)status)
#define LANEWISE_REFUSE(call, ...)                                         \
    (lanewise_message[0] = 0, lanewise_say("%s: ", (call)->function->name), \
     lanewise_say(__VA_ARGS__), (int)LANEWISE_BAD_ARGUMENT)

/* As Python shows it: with the fewest digits that give the number back. */
static void lanewise_spell_float(char *text, size_t room, double number, int single_digits) {
    char digits[32];
    int precision = 0, exponent;
    if (!isfinite(number)) {
        snprintf(text, room, "%s", isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
        return;
    }
    for (;; precision++) {
        snprintf(digits, sizeof digits, "%.*e", precision, number);
        if (precision == 16) break;
        if (single_digits ? strtof(digits, NULL) == number : strtod(digits, NULL) == number) break;
    }
    exponent = atoi(strchr(digits, 'e') + 1);
    if (exponent < -4 || exponent >= (single_digits ? single_digits : 16)) {
        snprintf(text, room, "%s", digits);
    } else {
        int places = precision > exponent ? precision - exponent : 1;
        snprintf(text, room, "%.*f", places, strtod(digits, NULL));
    }
}

/* printf has no sign for hexadecimal and octal, so an integer's digits are padded here. */
static void lanewise_spell_integer(
    char *text, size_t room, const char *format, int negative, uint64_t size) {
    char digits[32], style = format[strlen(format) - 1];
    const char *sign = negative ? "-" : strchr(format, '+') ? "+" : strchr(format, ' ') ? " " : "";
    const char *start = format + strspn(format, "%-+ ");
    int length, width = atoi(start), spare;
    length = snprintf(digits, sizeof digits,
                      style == 'd' ? "%llu" : style == 'o' ? "%llo" : style == 'x' ? "%llx" : "%llX",
                      (unsigned long long)size);
    spare = width - length - (int)strlen(sign);
    spare = spare < 0 ? 0 : spare % 1000;
    if (format[1] == '-') {
        snprintf(text, room, "%s%s%*s", sign, digits, spare, "");
    } else if (*start == '0') {
        snprintf(text, room, "%s%.*d%s", sign, spare, 0, digits);
    } else {
        snprintf(text, room, "%*s%s%s", spare, "", sign, digits);
    }
}

static void lanewise_spell(char *text, size_t room, const lanewise_piece *piece, int64_t word) {
    const char *format = piece->text;
    int spare = 64 - 8 * piece->itemsize;
    uint64_t high = (uint64_t)word << spare;
    int negative = piece->kind == 'i' && (int64_t)high < 0;
    uint64_t size = negative ? 0 - (uint64_t)((int64_t)high >> spare) : high >> spare;
    double number = negative ? -(double)size : (double)size;
    if (piece->kind == 'f') {
        float single;
        memcpy(&single, &word, sizeof single);
        memcpy(&number, &word, sizeof number);
        number = piece->itemsize == 4 ? single : number;
        number = isnan(number) ? NAN : number; /* Python shows no sign of a NaN. */
    }
    if (*format && strchr("eEfFgG", format[strlen(format) - 1])) {
        snprintf(text, room, format, number);
    } else if (piece->kind == 'f') {
        lanewise_spell_float(text, room, number, piece->single_digits);
    } else if (piece->kind == 'b' && !*format) {
        snprintf(text, room, "%s", size ? "True" : "False");
    } else {
        lanewise_spell_integer(text, room, *format ? format : "%d", negative, size);
    }
}

/* Writes a site's record to `file`, or else to the message. Gives how many words it has. */
static int lanewise_write_record(const int64_t *record, FILE *file) {
    int number, position;
    for (number = 0; number < lanewise_tables.site_count; number++) {
        const lanewise_site *site = &lanewise_tables.sites[number];
        if (site->number != record[0]) continue;
        for (position = 0; position < site->piece_count; position++) {
            const lanewise_piece *piece = &site->pieces[position];
            char spelled[1100];
            const char *text = piece->kind ? spelled : piece->text;
            if (piece->kind) lanewise_spell(spelled, sizeof spelled, piece, record[1 + piece->word]);
            if (file) fputs(text, file);
            else lanewise_say("%s", text);
        }
        return 1 + site->words;
    }
    return 1;
}

static void lanewise_print(int64_t requested, const int64_t *records) {
    int64_t position = 0;
    while (position < requested && position < LANEWISE_OUTPUT_WORDS) {
        position += lanewise_write_record(records + position, stdout);
    }
    if (position < requested) fputs("A kernel printed more than there is room for.\n", stderr);
}

static int lanewise_fault(const int64_t *channel) {
    if (!channel[LANEWISE_CLAIMED]) return LANEWISE_OK;
    lanewise_message[0] = 0;
    lanewise_write_record(channel + LANEWISE_FAULT_SITE, NULL);
    return LANEWISE_KERNEL_FAULT;
}
