#include "partition.hpp"

#include "foundation.hpp"

namespace depute::coreml {
namespace {

// Reads the blob, and checks its input and output counts before the costly compilation.
Package package_for(const depute_init_args& args) {
  Package package(args.blob);
  const size_t inputs = package.inputs.size(), outputs = package.outputs.size();
  if (*args.output_count == DEPUTE_UNKNOWN_COUNT) *args.output_count = outputs;
  require(inputs + outputs == args.arg_count && outputs == *args.output_count, "the package has ",
          inputs, " inputs and ", outputs, " outputs, which do not match its call");
  return package;
}

std::vector<Feature> features_of(Id descriptions, const std::vector<std::string>& names) {
  std::vector<Feature> features;
  for (const std::string& name : names) features.emplace_back(descriptions, name);
  return features;
}

}  // namespace

Partition::Partition(Session& session, const depute_init_args& args)
    : package_(package_for(args)),
      model_(package_, session.compute_units(args), session.cache),
      state_(session, package_, model_.get()) {
  const Id description = send::model_description(model_.get());
  inputs_ = features_of(send::input_descriptions(description), package_.inputs);
  outputs_ = features_of(send::output_descriptions(description), package_.outputs);
  // An output backing is a buffer of ours for Core ML to write a result into. Backings are not used
  // for a model with state: Core ML rejects a backing only by failing the run, and a run that
  // updates state cannot be retried.
  offers_backings_ = is_ios_16() && state_.empty();
  // A backing's shape must be known before the run, so use none if an input's shape can vary, or if
  // an input is a number, which could be a size.
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (args.args[i]->kind != DEPUTE_TENSOR || inputs_[i].is_flexible()) offers_backings_ = false;
  }
  // The blob's pages can be released, since Core ML reads the weights from the compiled model.
  args.host->discard(args.host, args.blob);
}

Object Partition::bind(const depute_execute_args& args) {
  std::vector<Id> names, values;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    names.push_back(inputs_[i].name());
    values.push_back(inputs_[i].bind(*args.inputs[i]));
  }
  const Id dictionary = ns_dictionary(names, values);
  Id error = nullptr;
  Object provider = Object::adopt(send::init_with_dictionary(
      send::alloc(class_named("MLDictionaryFeatureProvider")), dictionary, &error));
  if (!provider) fail(DEPUTE_BACKEND_FAILED, "Core ML refuses the inputs: ", describe_error(error));
  return provider;
}

Id Partition::predict(Id inputs, Id state, const std::vector<Object>& backings, Id& error) {
  const Object options = Object::adopt(send::new_object(class_named("MLPredictionOptions")));
  std::vector<Id> names, arrays;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!backings[i]) continue;
    names.push_back(outputs_[i].name());
    arrays.push_back(backings[i]);
  }
  if (!names.empty()) send::set_output_backings(options, ns_dictionary(names, arrays));
  error = nullptr;
  return state ? send::predict_with_state(model_.get(), inputs, state, options, &error)
               : send::predict(model_.get(), inputs, options, &error);
}

void Partition::execute(const depute_execute_args& args) {
  check_cancelled(args.host);
  std::vector<Object> backings(outputs_.size());
  bool has_backings = false;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    require(args.outputs[i]->kind == DEPUTE_TENSOR, "an output is not a tensor");
    if (offers_backings_) backings[i] = outputs_[i].backing_for(*args.outputs[i]->as.tensor);
    if (backings[i]) has_backings = true;
  }
  const Object inputs = bind(args);
  const Id state = state_.acquire();

  Id error;
  Id prediction = predict(inputs, state, backings, error);
  // If the run succeeds without the backings, they were at fault, so do not offer them again.
  if (!prediction && has_backings) {
    backings = std::vector<Object>(outputs_.size());
    prediction = predict(inputs, state, backings, error);
    offers_backings_ = !prediction;
  }
  if (!prediction) {
    fail(DEPUTE_BACKEND_FAILED, "Core ML cannot run the model: ", describe_error(error));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    outputs_[i].collect(prediction, backings[i], *args.outputs[i]->as.tensor, args.host);
  }
}

}  // namespace depute::coreml
