//! The HTTP client under `object_store`. It judges each answer while the status and the headers are at hand, and its
//! verdict travels up as the cause of the library's error.

use futures_util::TryStreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    ReqwestConnector,
};
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, HeaderValue, RANGE, TRANSFER_ENCODING,
};
use reqwest::{Method, StatusCode, Version};

use super::failure::{Cause, RequestFailure};
use crate::store::access::is_region;
use crate::store::address::Provider;

/// How much of an error's body is read to find its code.
const ERROR_BYTES: usize = 16 << 10;
/// Marks the request for a token of EC2's metadata service.
const METADATA_TOKEN: &str = "x-aws-ec2-metadata-token-ttl-seconds";

/// Marks a request as the read of an object.
#[derive(Clone)]
pub(super) struct ObjectRead;

/// Marks an answer with a whole object whose size is known only at its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unsized {
    Plain,
    Gzip,
}

#[derive(Debug)]
pub(super) struct Transport(pub Provider);

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Judge { client: ReqwestConnector::default().connect(options)?, provider: self.0 }))
    }
}

#[derive(Debug)]
struct Judge {
    client: HttpClient,
    provider: Provider,
}

#[async_trait::async_trait]
impl HttpService for Judge {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (method, is_read) = (request.method().clone(), request.extensions().get::<ObjectRead>().is_some());
        let [is_ranged, is_for_token, is_copy] =
            [RANGE.as_str(), METADATA_TOKEN, "x-amz-copy-source"].map(|name| request.headers().contains_key(name));
        if is_read && self.provider == Provider::Google {
            // Without this header Google unpacks an object that is stored in gzip, and it travels at its full size.
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let answer = self.client.execute(request).await?;
        let judged = match answer.status() {
            // Under AWS_IMDSV1_FALLBACK object_store must see this status itself.
            StatusCode::FORBIDDEN if is_for_token => Ok(answer.map(|_| String::new().into())),
            // The range may lie within the object and yet past the end of its encoded form.
            StatusCode::RANGE_NOT_SATISFIABLE if is_ranged => Err(no_range()),
            status if !status.is_success() => Err(refusal(answer, is_read || method == Method::DELETE).await),
            _ if is_read => prepare_object_answer(answer, is_ranged),
            // The source of a copy must not be removed before Azure has finished with it.
            _ if answer.headers().get("x-ms-copy-status").is_some_and(|status| status != "success") => {
                Err(RequestFailure::new(Cause::Busy, "the server has not finished a copy"))
            }
            _ if (method == Method::POST || is_copy) && self.provider == Provider::Amazon => {
                check_body_for_error(answer).await
            }
            _ => Ok(answer),
        };
        judged.map_err(|failure| HttpError::new(HttpErrorKind::Unknown, failure))
    }
}

fn no_range() -> RequestFailure {
    RequestFailure::new(Cause::Unsupported, "the server does not give this range of bytes")
}

/// The failure for a refused request. The status stands even if the body is cut short or is not text.
async fn refusal(answer: HttpResponse, is_about_object: bool) -> RequestFailure {
    let (head, body) = answer.into_parts();
    let region = head.headers.get("x-amz-bucket-region").and_then(|region| region.to_str().ok());
    let (mut frames, mut start) = (body.bytes_stream(), Vec::new());
    while start.len() < ERROR_BYTES
        && let Ok(Some(frame)) = frames.try_next().await
    {
        start.extend_from_slice(&frame);
    }
    let failure = RequestFailure::of_answer(head.status, &String::from_utf8_lossy(&start), is_about_object);
    let advice = "give it in AWS_REGION, or as region=NAME to --in-option or --out-option";
    match region.filter(|region| region.len() < 64 && is_region(region)) {
        Some(region) if head.status.is_redirection() => {
            RequestFailure::new(Cause::Lasting, format!("the bucket is in the region {region}; {advice}"))
        }
        None if head.status == StatusCode::MOVED_PERMANENTLY => {
            RequestFailure::new(Cause::Lasting, format!("{failure}; if the bucket is in another region, {advice}"))
        }
        _ => failure,
    }
}

/// Whether `Content-Encoding` is gzip. Words that name no compression are ignored: uploaders leave such as `utf-8` and
/// `aws-chunked` there.
fn is_gzip(headers: &HeaderMap) -> Result<bool, RequestFailure> {
    let values = headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    let names = values.flat_map(|value| value.split(',')).map(|name| name.trim().to_ascii_lowercase());
    let compressions = ["gzip", "x-gzip", "br", "zstd", "deflate", "compress"];
    match &Vec::from_iter(names.filter(|name| compressions.contains(&name.as_str())))[..] {
        [] => Ok(false),
        [name] if name.ends_with("gzip") => Ok(true),
        names => Err(RequestFailure::new(
            Cause::Lasting,
            format!("it is served with Content-Encoding: {}, and only gzip is read", names.join(", ")),
        )),
    }
}

/// Readies an object's answer for `object_store`, which needs a length, and status 206 for a range.
fn prepare_object_answer(mut answer: HttpResponse, is_ranged: bool) -> Result<HttpResponse, RequestFailure> {
    let is_gzip = is_gzip(answer.headers())?;
    if is_ranged {
        if is_gzip || !answer.headers().contains_key(CONTENT_RANGE) {
            return Err(no_range());
        }
        // rclone answers with the range, but with status 200.
        *answer.status_mut() = StatusCode::PARTIAL_CONTENT;
    } else if is_gzip {
        answer.extensions_mut().insert(Unsized::Gzip);
    } else if !answer.headers().contains_key(CONTENT_LENGTH) {
        if answer.version() < Version::HTTP_2 && !answer.headers().contains_key(TRANSFER_ENCODING) {
            let why = "the answer has no length and does not mark its end, so a broken one would pass for whole";
            return Err(RequestFailure::new(Cause::Lasting, why));
        }
        answer.extensions_mut().insert(Unsized::Plain);
    }
    answer.headers_mut().entry(CONTENT_LENGTH).or_insert(HeaderValue::from_static("0"));
    Ok(answer)
}

/// Checks the body of a POST for an error. S3 answers a slow POST with 200 at once, and puts any error in the body.
async fn check_body_for_error(answer: HttpResponse) -> Result<HttpResponse, RequestFailure> {
    let (head, body) = answer.into_parts();
    let body = body.bytes().await.map_err(|error| RequestFailure::of_error(&error))?;
    let text = String::from_utf8_lossy(&body);
    if roxmltree::Document::parse(text.trim()).is_ok_and(|document| document.root_element().has_tag_name("Error")) {
        return Err(RequestFailure::of_answer(head.status, &text, false));
    }
    // object_store takes these words for an error wherever they are, even in a key. This is the same XML without them.
    let text = text.replace("SlowDown", "Slow&#68;own").replace("InternalError", "Internal&#69;rror");
    Ok(HttpResponse::from_parts(head, HttpResponseBody::from(text)))
}
