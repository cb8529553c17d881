//! The OpenAPI document: what the routes say of themselves, and what holds for all of them.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use bytes::Bytes;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, ResponseBuilder};
use utoipa::{OpenApi as _, ToSchema};

use crate::context::Api;
use crate::problem::Problem;

#[derive(utoipa::OpenApi)]
#[openapi(components(schemas(Problem)))]
struct Common;

pub fn route(routes: OpenApi) -> Router<Arc<Api>> {
    let json = complete(routes).to_pretty_json().expect("the document is plain data");
    // OpenAPI has no way to say that a parameter may hold slashes.
    let json = Bytes::from(json.replace("{*", "{"));
    Router::new().route("/api/openapi.json", get(([(CONTENT_TYPE, "application/json")], json)))
}

fn complete(routes: OpenApi) -> OpenApi {
    let mut document = Common::openapi().merge_from(routes);
    document.info = Info::new("Ringleader", env!("CARGO_PKG_VERSION"));
    let mut alternatives = vec![SecurityRequirement::default()];
    for (name, scheme) in [("basic", HttpAuthScheme::Basic), ("bearer", HttpAuthScheme::Bearer)] {
        let components = document.components.get_or_insert_default();
        components.add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
        alternatives.push(SecurityRequirement::new(name, Vec::<String>::new()));
    }
    document.security = Some(alternatives);

    let problem = Content::new(Some(Ref::from_schema_name(Problem::name())));
    let failure =
        ResponseBuilder::new().description("A failure").content("application/json", problem).build();
    for item in document.paths.paths.values_mut() {
        let operations = [&mut item.get, &mut item.put, &mut item.patch, &mut item.post, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    document
}
