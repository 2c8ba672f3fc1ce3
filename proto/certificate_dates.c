#include "proto/certificate_dates.h"

#include <stdio.h>

static time_t seconds_at(const ASN1_TIME *moment)
{
    struct tm utc;
    return ASN1_TIME_to_tm(moment, &utc) ? timegm(&utc) : 0;
}

time_t certificate_expiry(const X509 *certificate)
{
    return seconds_at(X509_get0_notAfter(certificate));
}

struct subject_text subject_text(const X509 *certificate)
{
    struct subject_text out;
    char parts[sizeof out.text] = ""; /* each after a slash, with odd bytes escaped */
    X509_NAME_oneline(X509_get_subject_name(certificate), parts, sizeof parts);
    snprintf(out.text, sizeof out.text, "%s", parts[0] ? parts + 1 : "(no name)");
    return out;
}

bool dates_check(const X509 *certificate, const X509 *own, const char *whose, struct error *error)
{
    time_t begins = seconds_at(X509_get0_notBefore(certificate));
    time_t ends = certificate_expiry(certificate);
    time_t now = time(NULL);
    if (begins <= now && now < ends)
        return true;
    bool expired = now >= ends;
    char date[32];
    struct tm utc;
    strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S UTC", gmtime_r(expired ? &ends : &begins, &utc));
    error_set(error, ERROR_INVALID, "%s certificate", whose);
    if (certificate != own)
        error_append(error, " depends on %s, which", subject_text(certificate).text);
    error_append(error, " %s %s", expired ? "expired on" : "is not valid until", date);
    return false;
}

bool dates_check_verification(X509_STORE_CTX *verification, const char *whose, struct error *error)
{
    int problem = X509_STORE_CTX_get_error(verification);
    return (problem != X509_V_ERR_CERT_HAS_EXPIRED && problem != X509_V_ERR_CERT_NOT_YET_VALID) ||
           dates_check(X509_STORE_CTX_get_current_cert(verification),
                       X509_STORE_CTX_get0_cert(verification), whose, error);
}
