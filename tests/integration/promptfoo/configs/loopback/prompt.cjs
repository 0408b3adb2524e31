module.exports = () => "{{ word }}";
